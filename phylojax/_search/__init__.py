"""The search for the most likely topology. search.py is where it starts."""
