"""The JAX engine: a scan over level-ordered batches of tiles of rows, for any device."""
