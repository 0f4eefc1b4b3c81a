"""The search for the most likely topology, support values, and tests of trees."""
