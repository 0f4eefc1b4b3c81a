"""What all folders share: errors, files, tables, progress bars and helpers for jit."""
