"""Move one table onto another, and tell whether the two differ."""
