"""The CUDA engine: three kernels that each take a whole tree. walk.h is where it starts."""
