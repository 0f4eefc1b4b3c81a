"""The CUDA engine: a kernel for the way up, and one for the way down. See walk.h first."""
