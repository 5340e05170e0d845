"""A counterfactual that meets several rules at once, or a target under several models."""
