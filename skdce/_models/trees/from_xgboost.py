"""XGBoost's trees, from its JSON format. It computes in float32, and goes left below a threshold."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from .ensemble import LEAF, Encoder, Ensemble, Link, Nodes, logistic, rounding_to, softmax, with_codes


def xgboost(booster: Any, rounds: int | None = None, missing: float = np.nan) -> Ensemble:
    """The first `rounds` of boosting, or all."""
    learner = json.loads(bytes(booster.save_raw("json")))["learner"]
    sizes, gradient_booster = learner["learner_model_param"], learner["gradient_booster"]
    model = gradient_booster.get("gbtree", gradient_booster)["model"]
    count = model["iteration_indptr"][rounds or -1]
    weights = gradient_booster.get("weight_drop") or model.get("weight_drop") or [1.0] * count
    link, inverse = _link(learner["objective"]["name"])
    scores = max(int(sizes["num_class"]), int(sizes["num_target"]))
    ensemble = Ensemble.of(
        [_tree(*pair) for pair in zip(model["trees"][:count], weights)],
        np.broadcast_to(inverse(np.float32(json.loads(sizes["base_score"]))), scores),
        Encoder(partial(_encoded, missing), int(sizes["num_feature"])),
        link,
        model["tree_info"][:count],
    )
    return replace(ensemble, single=True)


def _tree(tree: dict[str, Any], weight: float) -> Nodes:
    """Listed categories go right, so the children of such a node change places."""
    conditions = np.float32(tree["split_conditions"])
    children = np.array([tree["left_children"], tree["right_children"]]).T
    categorical = np.array(tree["split_type"], dtype=bool)
    spans = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"])
    return Nodes(
        np.where(children[:, 0] < 0, LEAF, tree["split_indices"]),
        rounding_to(np.nextafter(conditions, np.float32(-np.inf)).astype(float)),
        np.array(tree["default_left"], dtype=bool) ^ categorical,
        np.where(categorical[:, None], children[:, ::-1], children),
        (np.float32(weight) * conditions).astype(float).reshape(-1, 1) * (children[:, :1] < 0),
        {node: frozenset(tree["categories"][start : start + size]) for node, start, size in spans},
    )


def _encoded(missing: float, rows: Any) -> np.ndarray:
    """A cell that a sparse matrix leaves out is missing, not 0."""
    if sparse.issparse(rows):
        stored, matrix = rows.tocoo(), np.full(rows.shape, np.nan)
        matrix[stored.row, stored.col] = stored.data
    else:
        matrix = with_codes(rows)
    return np.where(matrix == missing, np.nan, matrix)


def _link(objective: str) -> tuple[Link, Any]:
    """And the function that turns the stored base score into a raw one."""
    if objective in ("binary:logistic", "reg:logistic"):
        return logistic, special.logit
    if objective in ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"):
        return np.exp, np.log
    return softmax if objective.startswith("multi:") else np.positive, np.positive
