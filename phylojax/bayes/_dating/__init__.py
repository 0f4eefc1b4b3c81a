"""Dated trees: the model, the call that runs it, and its result."""
