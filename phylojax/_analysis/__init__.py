"""What follows a fit: ancestors, sites, branches, selection, simulation and placement."""
