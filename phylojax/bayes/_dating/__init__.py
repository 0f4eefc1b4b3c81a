"""The function `date`: its inputs, its initial tree, its model and its result."""
