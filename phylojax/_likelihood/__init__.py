"""Joins data, tree and model. The only caller of the engines."""
