"""The row solver for models that have gradients, from JAX, PyTorch or finite differences."""
