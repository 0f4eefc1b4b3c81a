"""Tree priors, clocks, calibrations, and priors on parameters and branch lengths."""
