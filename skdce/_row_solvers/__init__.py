"""Solvers for the problem that each row has once the transport plans are fixed."""
