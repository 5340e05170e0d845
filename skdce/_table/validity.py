"""The user's `valid` rule."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._support.settings import callers_settings


def allowed(valid: Callable[[Any], Any], frame: Any) -> np.ndarray:
    """Which rows of the frame `valid` allows. An answer that is missing counts as no."""
    with callers_settings():
        answer = valid(frame)
    flags = np.asarray(answer.fillna(False).infer_objects() if hasattr(answer, "fillna") else answer)
    if flags.dtype == object:  # a comparison with a null in polars
        flags = flags.astype(bool)
    if flags.shape != (len(frame),) or flags.dtype != bool:
        raise ValueError(
            f"`valid` must return one boolean a row. For {len(frame)} rows it gave shape {flags.shape} "
            f"of {flags.dtype}."
        )
    return flags
