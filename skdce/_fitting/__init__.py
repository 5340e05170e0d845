"""From an estimator's parameters and a table to a fitted map."""
