"""Limits on the distance of the outputs from their goal, and on a rule's own statistic."""
