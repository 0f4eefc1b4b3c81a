"""NUTS, SVI, the driver that runs any sampler, and the posterior that they give."""
