"""Optimal transport in one dimension and on slices. Knows no model and no table."""
