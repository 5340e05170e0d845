"""Which few columns nearly explain another, by least squares. Says nothing yet of rounding or of chance."""

from collections.abc import Iterator

import numpy as np

from .formulas import Sum

SPARE_ROWS = 8  # beyond the terms, for a fit to say anything
_MOST_TERMS = 64
_WIDE_TERMS = 4  # where there are too few rows to regress on all columns
_UNEXPLAINED = 0.05  # the share of a column's variance that a proposal may leave
_EXACT = 1e-12  # a share of the variance that is float noise
_SELECTION_CELLS = 2**17
_PAIR_CELLS = 2**19


def proposals(values: np.ndarray) -> Iterator[list[int]]:
    """For each of the (d, n) variables that others nearly explain: it, and then those.

    The fuller half of the rows decides. A missing cell among them stands at the mean.
    """
    present = np.count_nonzero(~np.isnan(values), axis=0)
    values = values[:, present >= np.median(present)]
    known = ~np.isnan(values)
    (d, n), counts = values.shape, np.maximum(known.sum(axis=1), 1)[:, None]
    filled = np.where(known, values, 0.0)
    centred = known * (filled - filled.sum(axis=1, keepdims=True) / counts)
    centred /= abs(centred).max(axis=1, keepdims=True) + 1e-300
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-300
    correlations, gaps = centred @ centred.T, 1 - counts[:, 0] / n
    targets, terms = np.flatnonzero(correlations.diagonal() > 0.5), min(_WIDE_TERMS, n // SPARE_ROWS + 1)
    if n >= 1.25 * d + SPARE_ROWS:
        left = 1 / np.linalg.inv(correlations + _EXACT * np.eye(d)).diagonal()
        # Missing cells spoil their share of the fit.
        targets = targets[left[targets] <= _UNEXPLAINED + 2 * (gaps[targets] + gaps.max())]
        terms = _MOST_TERMS
    for part in np.split(targets, range(size := max(1, _SELECTION_CELLS // d), len(targets), size)):
        pairs = _best_pairs(correlations, part) if len(targets) * d * d <= _PAIR_CELLS else ()
        for members, left_over in (*pairs, *_forward_selection(correlations, part, min(terms, d - 1), n)):
            if len(members) > 1 and left_over <= _UNEXPLAINED + 2 * gaps[members].sum():
                yield members


def _best_pairs(correlations: np.ndarray, targets: np.ndarray) -> Iterator[tuple[list[int], float]]:
    """As `_forward_selection`, for the best two sources of all. Greed can take a longer way round."""
    own = correlations[targets]
    own[np.arange(len(targets)), targets] = np.nan
    first, second = own[:, :, None], own[:, None, :]
    apart = np.where(abs(correlations) < 1 - 100 * _EXACT, 1 - correlations**2, np.nan)
    explained = np.nan_to_num((first**2 + second**2 - 2 * first * second * correlations) / apart)
    for target, shares in zip(targets.tolist(), explained):
        if (best := shares.max()) > 0:
            yield [target, *divmod(int(shares.argmax()), len(shares))], 1 - best


def _forward_selection(
    correlations: np.ndarray, targets: np.ndarray, terms: int, n: int
) -> Iterator[tuple[list[int], float]]:
    """Each target with the sources that explain most of it in turn, and the share that they leave.

    All targets go at once. Each keeps the partial covariances and variances of all variables.
    """
    covariances, variances = correlations[targets], np.tile(correlations.diagonal(), (len(targets), 1))
    chosen, factors = targets[:, None], np.empty((len(targets), 0, len(correlations)))
    # The best of so many unrelated sources explains about this share.
    noise = 2 * np.log(len(correlations)) / n
    while len(chosen):
        each, targets = np.arange(len(chosen)), chosen[:, 0]
        left = variances[each, targets]
        gains = covariances**2 / np.where(variances > 100 * _EXACT, variances, np.inf)
        gains[each, targets] = 0
        best = gains.argmax(axis=1)
        going = (left > _EXACT) & (gains[each, best] > min(noise, 0.1) * left) & (chosen.shape[1] <= terms)
        yield from zip(chosen[~going].tolist(), left[~going].tolist())
        covariances, variances, chosen, factors, best = (
            part[going] for part in (covariances, variances, chosen, factors, best)
        )
        each = np.arange(len(chosen))
        factor = correlations[best] - (factors[each, :, best][:, None] @ factors)[:, 0]
        factor /= np.sqrt(variances[each, best])[:, None]
        covariances -= factor * factor[each, chosen[:, 0]][:, None]
        variances -= factor**2
        chosen, factors = np.column_stack([chosen, best]), np.concatenate([factors, factor[:, None]], axis=1)


def regression(members: np.ndarray, values: np.ndarray) -> Sum | None:
    """The first member by least squares on those of the others that matter, if they explain it."""
    complete = np.logical_and.accumulate(~np.isnan(values[members]))
    enough = np.count_nonzero(complete.sum(axis=1) >= 2 * np.arange(len(members)) + SPARE_ROWS)
    if enough < 2:
        return None
    members, cells = members[:enough], values[members[:enough]][:, complete[enough - 1]]
    means = cells.mean(axis=1)
    cells -= means[:, None]
    sizes = abs(cells).max(axis=1) + 1e-300
    cells /= sizes[:, None]
    products, kept = cells @ cells.T, list(range(1, enough))
    total = products[0, 0]
    while kept and total > 0:
        inverse = np.linalg.inv(products[np.ix_(kept, kept)] + _EXACT * total * np.eye(len(kept)) / 100)
        weights = inverse @ products[kept, 0]
        left, worth = total - weights @ products[kept, 0], weights**2 / inverse.diagonal()
        if left > _UNEXPLAINED * total:
            return None
        if worth.min() > max(left / 2, _EXACT * total):
            weights, order = weights * sizes[0] / sizes[kept], np.argsort(members[kept])
            return Sum(
                int(members[0]), members[kept][order], weights[order], means[0] - weights @ means[kept]
            )
        del kept[int(worth.argmin())]
    return None
