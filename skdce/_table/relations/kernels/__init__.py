"""Orders, implications and equations as array kernels on displacements, which JAX can trace.

They approximate `Relations.follow` in float32, so that the exact repair of their result seldom changes it.
"""
