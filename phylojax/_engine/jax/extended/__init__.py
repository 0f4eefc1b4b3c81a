"""Pruning in numbers of extended range, for the few patterns that underflow has harmed."""
