"""Variational inference over trees."""
