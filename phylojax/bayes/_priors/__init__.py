"""Priors on parameters, branch lengths and time trees, and molecular clocks."""
