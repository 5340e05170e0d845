"""scikit-learn's trees, forests and boosting. Boosting keeps its trees and its loss in private attributes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import is_classifier

from .ensemble import LEAF, Encoder, Ensemble, Nodes, as_numbers, rounding_to


def forest(model: Any) -> Ensemble:
    """A single tree too. Leaves hold means, or the classes' shares, of which two need only the second."""
    members = getattr(model, "estimators_", [model])
    first = int(is_classifier(model) and len(model.classes_) == 2)
    trees = [_tree(member.tree_, 1 / len(members), first) for member in members]
    return Ensemble.of(trees, np.zeros(trees[0].values.shape[1]), _encoder(model), np.positive)


def boosting(model: Any) -> Ensemble:
    trees = [_tree(member.tree_, model.learning_rate, 0) for member in model.estimators_.ravel()]
    base = model._raw_predict_init(np.zeros((1, model.n_features_in_), dtype=np.float32))
    return Ensemble.of(trees, base, _encoder(model), model._loss.link.inverse)


def histogram_boosting(model: Any) -> Ensemble:
    trees = [_predictor(predictor) for iteration in model._predictors for predictor in iteration]
    encoder = Encoder(partial(_preprocessed, model), model.n_features_in_)
    return Ensemble.of(trees, model._baseline_prediction, encoder, model._loss.link.inverse)


READERS: dict[type, Callable[[Any], Ensemble]] = {
    **dict.fromkeys([tree.DecisionTreeClassifier, tree.DecisionTreeRegressor], forest),
    **dict.fromkeys([tree.ExtraTreeClassifier, tree.ExtraTreeRegressor], forest),
    **dict.fromkeys([ensemble.RandomForestClassifier, ensemble.RandomForestRegressor], forest),
    **dict.fromkeys([ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor], forest),
    **dict.fromkeys([ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor], boosting),
    ensemble.HistGradientBoostingClassifier: histogram_boosting,
    ensemble.HistGradientBoostingRegressor: histogram_boosting,
}


def _encoder(model: Any) -> Encoder:
    return Encoder(as_numbers, model.n_features_in_)


def _preprocessed(model: Any, rows: Any) -> np.ndarray:
    """The model puts its categorical features first, as codes, with NaN for a level that it never saw."""
    return model._preprocess_X(rows, reset=False)


def _tree(fitted: Any, weight: float, first_column: int) -> Nodes:
    """It casts a row to float32, and compares that with a float64 threshold."""
    return Nodes(
        np.where(fitted.children_left < 0, LEAF, fitted.feature),
        rounding_to(fitted.threshold),
        fitted.missing_go_to_left,
        np.column_stack([fitted.children_left, fitted.children_right]),
        weight * fitted.value.reshape(fitted.node_count, -1)[:, first_column:],
        {},
    )


def _predictor(predictor: Any) -> Nodes:
    nodes = predictor.nodes
    bits = np.unpackbits(
        predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8), axis=1, bitorder="little"
    )
    return Nodes(
        np.where(nodes["is_leaf"], LEAF, nodes["feature_idx"]),
        nodes["num_threshold"],
        nodes["missing_go_to_left"],
        np.column_stack([nodes["left"], nodes["right"]]).astype(np.intp),
        nodes["value"][:, None],
        {
            node: frozenset(np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist())
            for node in np.flatnonzero(nodes["is_categorical"]).tolist()
        },
    )
