"""The row solver for piecewise constant models that provide only their outputs."""
