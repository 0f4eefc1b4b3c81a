"""Plots with matplotlib, which the extra `phylojax[plot]` installs."""

from phylojax.plot._sites import sites
from phylojax.plot._tree import tree

__all__ = ["sites", "tree"]
