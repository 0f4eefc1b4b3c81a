"""Plots with matplotlib, which the extra `phylojax[plot]` installs."""

from phylojax.plot._dating import history, time_tree, trait_moves
from phylojax.plot._sites import selection, sites
from phylojax.plot._tree import tree

__all__ = ["history", "selection", "sites", "time_tree", "trait_moves", "tree"]
