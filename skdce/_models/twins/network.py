"""Multi-layer perceptrons."""

from typing import Any

from jax.tree_util import Partial

from . import links
from .stage import Stage, affine, number_columns

_ACTIVATIONS = {
    "exp": links.exp,
    "identity": links.identity,
    "logistic": links.logistic,
    "relu": links.relu,
    "softmax": links.softmax,
    "tanh": links.tanh,
}


def network(model: Any, method: str) -> Stage:
    """The response of an MLPClassifier or an MLPRegressor."""
    *hidden, last = (affine(weights, bias) for weights, bias in zip(model.coefs_, model.intercepts_))
    functions = [f for layer in hidden for f in (layer, Partial(_ACTIVATIONS[model.activation]))]
    output = Partial(_ACTIVATIONS[model.out_activation_])
    if method == "predict_proba" and model.n_outputs_ == 1:
        return Stage((*functions, last, Partial(links.both_classes), output), number_columns(2))
    return Stage((*functions, last, output), number_columns(model.n_outputs_))
