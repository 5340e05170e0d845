"""The cheapest move that takes a row over a threshold of a tree ensemble, by mixed-integer programming.

There is a binary variable for each cut, which says that the row lies beyond it, and a share for each leaf.
The shares of a tree add up to 1, and those under a branch to no more than that branch's variable allows.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from skdce._models.trees.reading import read_trees


class ExactSolver:
    """For a model of two classes on numbers, which has one raw score."""

    def __init__(self, model) -> None:
        ensemble = read_trees(model, "predict_proba")
        nodes, splits = ensemble.nodes, np.flatnonzero(ensemble.nodes.feature >= 0)
        cuts, cut_of = np.unique(
            np.column_stack([nodes.feature, nodes.threshold])[splits], axis=0, return_inverse=True
        )
        self.feature, self.threshold = cuts[:, 0].astype(int), cuts[:, 1]
        leaves, cut_of = np.flatnonzero(nodes.feature < 0), dict(zip(splits, cut_of.ravel()))
        column, rows = {leaf: len(cuts) + k for k, leaf in enumerate(leaves)}, []

        def under(node: int) -> dict[int, float]:
            if node in column:
                return {column[node]: 1.0}
            first, second = map(under, nodes.children[node])
            rows.extend(
                [(first | {cut_of[node]: 1.0}, -np.inf, 1), (second | {cut_of[node]: -1.0}, -np.inf, 0)]
            )
            return first | second

        for root in ensemble.roots:
            rows.append((under(root), 1, 1))
        rows += [({k: 1.0, k + 1: -1.0}, 0, np.inf) for k in np.flatnonzero(np.diff(self.feature) == 0)]
        half = 0.5 if np.allclose(ensemble.link(np.array([[0.5]])), 0.5) else 0.0  # a forest's, or a logit
        rows.append(
            (dict(zip(column.values(), nodes.values[leaves, 0])), half - ensemble.base[0] + 1e-5, np.inf)
        )
        cells = [(i, j, value) for i, (row, *_) in enumerate(rows) for j, value in row.items()]
        i, j, values = zip(*cells)
        self.rules = LinearConstraint(
            sparse.csr_array((values, (i, j))), *np.array([row[1:] for row in rows]).T
        )
        self.leaves = len(leaves)

    def least(self, row: np.ndarray, *, whole: bool = False, prices: np.ndarray | None = None) -> float:
        """The least squared move to a probability above 0.5. Cells may have to stay `whole` numbers.

        With (d, 2) `prices` for a unit down and up, it is the least spend.
        """
        below, above = (
            (np.floor(self.threshold), np.floor(self.threshold) + 1) if whole else [self.threshold] * 2
        )
        steps, fixed = np.zeros(len(self.feature)), 0.0
        for j in np.unique(self.feature):
            own = self.feature == j
            moves = np.clip(row[j], np.append(-np.inf, above[own]), np.append(below[own], np.inf)) - row[j]
            costs = moves**2 if prices is None else abs(moves) * prices[j, 1 * (moves > 0)]
            costs[1:-1][above[own][:-1] > below[own][1:]] = 1e4  # no whole number lies between these cuts
            steps[own], fixed = np.diff(costs), fixed + costs[0]
        found = milp(
            np.append(steps, np.zeros(self.leaves)),
            constraints=self.rules,
            integrality=np.arange(len(steps) + self.leaves) < len(steps),
            bounds=Bounds(0, 1),
            options={"mip_rel_gap": 1e-7},
        )
        return found.fun + fixed
