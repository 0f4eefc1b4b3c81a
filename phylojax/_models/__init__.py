"""Rate matrices, rates across sites, and their parameters."""
