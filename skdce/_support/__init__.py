"""What the other packages share: parameter checks, JAX's settings, warnings and seeds."""
