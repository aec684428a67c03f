"""From files to packed batches, in NumPy. Nothing here calls JAX."""
