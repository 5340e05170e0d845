"""Distances between factual and counterfactual rows, their limits, and the verdict."""
