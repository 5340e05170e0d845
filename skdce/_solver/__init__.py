"""The recorded flow: plan, move and balance. Matrices are (variables, rows)."""
