"""Exact JAX twins of fitted scikit-learn models, read from their public attributes.

A twin is a pytree of ``jax.tree_util.Partial`` objects over module-level functions, with NumPy arrays as
its leaves. So it pickles, and twins of one structure share a compilation whatever their weights.
"""

from .compose import build_twin
from .stage import Column

__all__ = ["Column", "build_twin"]
