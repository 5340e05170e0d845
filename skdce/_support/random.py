"""One generator from any `random_state`."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def generator(random_state: Any) -> np.random.Generator:
    if isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state.integers(2**32, size=4))
    return np.random.default_rng(check_random_state(random_state).randint(2**31, size=4))
