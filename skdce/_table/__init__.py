"""From a user's table to a matrix and back. The only place that sees dtypes.

Matrices are (variables, rows), so that each variable is contiguous, with NaN for a missing cell.
"""
