"""MCMC over topologies. kernel.py is where it starts."""
