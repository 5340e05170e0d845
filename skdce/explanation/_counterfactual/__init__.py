"""The explanation of a counterfactual, with its rules and its direction."""
