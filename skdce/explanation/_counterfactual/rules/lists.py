"""From what each action does for each row to a short list of rules, each a condition with an action."""

from typing import NamedTuple

import numpy as np

_DEPTH = 3  # tests in a condition
_CONTENDERS = 12  # actions for which further tests are tried
_LEAST_TEST, _LEAST_RULE = 0.01, 0.03  # of the gain that is wanted: less is not worth the words
_LEAST_SUCCESS = 0.15  # of the rows that a rule changes must gain
_HALVINGS = 7  # of the range of prices
_NEARLY = 0.95  # of the most that rules can gain, where that is short: the last of it costs most


class Trials(NamedTuple):
    """Of a actions on n rows."""

    gains: np.ndarray  # (y, a, n) under each yardstick, as shares of what it wants from these rows
    costs: np.ndarray  # (a, n); 0 where it changes nothing

    def joined(self, other: "Trials") -> "Trials":
        return Trials(*(np.concatenate(pair, axis=-2) for pair in zip(self, other)))


class Entry(NamedTuple):
    tests: tuple[int, ...]
    action: int


class Listing(NamedTuple):
    """A row takes the first entry that changes it."""

    entries: tuple[Entry, ...]
    progress: float  # the share of what is wanted, under the yardstick that lags
    cost: float


class Lister:
    """`tests` is (t, n), and marks the rows that pass each.

    A test or a further rule must pay by `sure` standard errors.
    """

    def __init__(self, trials: Trials, tests: np.ndarray, most: int, sure: float) -> None:
        self._trials, self._tests, self._most, self._sure = trials, tests, most, sure
        self._gains, self._acts = trials.gains.mean(axis=0), trials.costs > 0
        self._passes, helped = tests.astype(np.float32), self._gains > 0
        # Changing a row in vain counts against a rule, however cheap it is.
        typical = np.median(self._gains[helped]) if helped.any() else 0.0
        self._worth = np.where(helped, self._gains, self._gains - np.float32(_LEAST_SUCCESS * typical))

    def cheapest(self, prices: tuple[float, float], budget: float) -> tuple[Listing, list[Listing]]:
        """That which gains what is wanted within the budget, or else about the most; and all tried.

        It looks between two `prices`, each a cost for all of the gain.
        """
        (low, high), tried = prices, [self._at(prices[1])]
        wanted = 1.0 if tried[0].progress >= 1 or budget < np.inf else _NEARLY * tried[0].progress
        for _ in range(_HALVINGS):
            tried.append(found := self._at(price := (low * high) ** 0.5))
            low, high = (low, price) if found.progress >= wanted or found.cost > budget else (price, high)
        trimmed = [
            self._trimmed(own, wanted, budget) for own in tried if own.progress >= wanted or own.cost > budget
        ]
        allowed = [own for own in (*tried, *trimmed, self._measured(())) if own.cost <= budget]
        return min(allowed, key=lambda own: (-min(own.progress, wanted), own.cost)), tried

    def _at(self, price: float) -> Listing:
        """Each new entry goes on top, as an exception to the others, while gain − cost / price rises."""
        values = self._worth - self._trials.costs / np.float32(price)
        held = np.zeros(1, np.float32)
        entries = list[Entry]()
        while len(entries) < self._most:
            changes = self._acts * (values - held)
            entry = self._best_entry(changes)
            rows = self._rows(entry)
            change = changes[entry.action, rows]
            if change.sum() <= bool(entries) * max(self._sure * np.linalg.norm(change), _LEAST_RULE / 2):
                break
            entries, held = [entry, *entries], np.where(rows, values[entry.action], held)
        return self._pruned(entries)

    def _best_entry(self, changes: np.ndarray) -> Entry:
        actions = np.argsort(
            -np.maximum((changes @ self._passes.T).max(axis=1), changes.sum(axis=1)), kind="stable"
        )[:_CONTENDERS]
        changes, tests = changes[actions], [list[int]() for _ in actions]
        for _ in range(_DEPTH):
            totals = changes.sum(axis=1, keepdims=True)
            saved = changes @ self._passes.T - totals
            noise = np.sqrt(
                np.maximum((changes**2).sum(axis=1, keepdims=True) - changes**2 @ self._passes.T, 0)
            )
            saved = np.where(saved > np.maximum(self._sure * noise, _LEAST_TEST), saved, 0)
            for k, test in enumerate(saved.argmax(axis=1).tolist()):
                if saved[k, test] > 0:
                    tests[k].append(test)
                    changes[k] *= self._tests[test]
        best = int((changes.sum(axis=1) - _LEAST_TEST * np.array(list(map(len, tests)))).argmax())
        return Entry(tuple(tests[best]), int(actions[best]))

    def _pruned(self, entries: list[Entry]) -> Listing:
        """Without those that gain little, or that fail most of the rows that they change."""
        for entry in entries[::-1]:
            rows = self._taken(entries) == entries.index(entry)
            gains, total = self._gains[entry.action, rows], max(self._measured(tuple(entries)).progress, 0.0)
            if gains.sum() <= _LEAST_RULE * min(total, 1.0) or np.mean(gains > 0) < _LEAST_SUCCESS:
                entries.remove(entry)
        return self._measured(tuple(entries))

    def _trimmed(self, listing: Listing, wanted: float, budget: float) -> Listing:
        """A list gains in whole rules and overshoots. One more test on one rule gives that back."""
        entries, best, every = listing.entries, listing, np.arange(self._tests.shape[1])
        fields = np.concatenate([self._trials.gains, self._trials.costs[None]])

        def outcome(own: tuple[Entry, ...]) -> np.ndarray:
            taken = self._taken(own)
            return fields[:, np.array([*(entry.action for entry in own), 0])[taken], every] * (taken >= 0)

        whole = outcome(entries)
        for at, entry in enumerate(entries):
            if len(entry.tests) < _DEPTH:
                without = outcome(entries[:at] + entries[at + 1 :])
                totals = without.sum(axis=1)[:, None] + (whole - without) @ self._passes.T
                test = int(
                    np.lexsort(
                        (totals[-1], -np.minimum(totals[:-1].min(axis=0), wanted), totals[-1] > budget)
                    )[0]
                )
                found = self._pruned(
                    [*entries[:at], entry._replace(tests=(*entry.tests, test)), *entries[at + 1 :]]
                )
                best = min(
                    best,
                    found,
                    key=lambda own: (
                        own.cost > budget,
                        -min(own.progress, wanted),
                        own.cost * (1 + _LEAST_RULE * (own is not listing)),
                    ),
                )
        return best

    def _rows(self, entry: Entry) -> np.ndarray:
        return self._acts[entry.action] & self._tests[list(entry.tests)].all(axis=0)

    def _taken(self, entries: list[Entry] | tuple[Entry, ...]) -> np.ndarray:
        """Each row's entry, or -1."""
        taken = np.full(self._tests.shape[1], -1)
        for at in reversed(range(len(entries))):
            taken[self._rows(entries[at])] = at
        return taken

    def _measured(self, entries: tuple[Entry, ...]) -> Listing:
        rows = np.flatnonzero((taken := self._taken(entries)) >= 0)
        actions = np.array([entry.action for entry in entries], dtype=np.intp)[taken[rows]]
        gains, costs = self._trials.gains[:, actions, rows], self._trials.costs[actions, rows]
        return Listing(entries, float(gains.sum(axis=1).min()) + 1e-6, float(costs.sum()))
