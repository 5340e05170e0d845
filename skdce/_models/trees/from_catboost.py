"""CatBoost's trees on numeric features, from its JSON format. It compares in float32."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .ensemble import (
    LEAF,
    Encoder,
    Ensemble,
    Link,
    Nodes,
    UnreadableError,
    as_numbers,
    logistic,
    rounding_to,
    softmax,
)

_LINKS: dict[str, Link] = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "MultiClassOneVsAll", "MultiLogloss"), logistic),
    **dict.fromkeys(("Poisson", "Tweedie"), np.exp),
    "MultiClass": softmax,
}


def catboost(model: Any) -> Ensemble:
    if model.get_cat_feature_indices() or model.get_text_feature_indices():
        raise UnreadableError("Its categorical features are statistics of several columns.")
    with tempfile.TemporaryDirectory() as folder:  # it saves to files only
        model.save_model(str(path := Path(folder) / "model.json"), format="json")
        saved = json.loads(path.read_bytes().decode(errors="replace"))
    (scale, bias), described = saved["scale_and_bias"], saved["features_info"]["float_features"]
    missing_first = np.array([feature["nan_value_treatment"] != "AsTrue" for feature in described])
    trees = [_symmetric(tree) for tree in saved.get("oblivious_trees", ())] or map(_nested, saved["trees"])
    nodes = [
        Nodes(feature, rounding_to(border), missing_first[feature], children, scale * values, {})
        for feature, border, children, values in trees
    ]
    link = _LINKS.get(model.get_all_params()["loss_function"].partition(":")[0], np.positive)
    return Ensemble.of(nodes, bias, Encoder(as_numbers, len(described)), link)


def _symmetric(tree: dict[str, Any]) -> tuple[np.ndarray, ...]:
    """All nodes of a level share a split. The last split gives the highest bit of a leaf's number."""
    splits = (tree["splits"] or [])[::-1]
    counts, leaves = 2 ** np.arange(len(splits) + 1), 2 ** len(splits)
    values = np.reshape(tree["leaf_values"], (leaves, -1))
    return (
        np.repeat([*(split["float_feature_index"] for split in splits), LEAF], counts),
        np.repeat([*(split["border"] for split in splits), 0.0], counts),
        2 * np.arange(2 * leaves - 1)[:, None] + [1, 2],
        np.vstack([np.zeros_like(values[1:]), values]),
    )


def _nested(root: dict[str, Any]) -> tuple[np.ndarray, ...]:
    nodes, children = [root], []
    for node in nodes:  # the list grows meanwhile
        children.append([len(nodes), len(nodes) + 1])
        nodes += [node[side] for side in ("left", "right") if side in node]
    splits, blank = [node.get("split", {}) for node in nodes], 0 * np.ravel(nodes[-1]["value"])
    return (
        np.array([split.get("float_feature_index", LEAF) for split in splits]),
        np.array([split.get("border", 0.0) for split in splits]),
        np.array(children),
        np.array([np.ravel(node.get("value", blank)) for node in nodes], dtype=float),
    )
