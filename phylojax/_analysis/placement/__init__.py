"""Placing sequences on a reference tree."""
