"""Maximum-likelihood fits on a fixed topology. fit.py is where they start."""
