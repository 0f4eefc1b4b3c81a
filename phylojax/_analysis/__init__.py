"""What is done with a likelihood."""
