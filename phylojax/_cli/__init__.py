"""The `phylojax` command."""
