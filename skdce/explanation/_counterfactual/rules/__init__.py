"""A few readable rules that stand in for the counterfactual."""
