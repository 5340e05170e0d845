"""The row solver for a model whose trees are read. Importing its modules loads numba."""
