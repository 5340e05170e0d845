"""Limits on the sliced distance between the factual and the counterfactual rows."""
