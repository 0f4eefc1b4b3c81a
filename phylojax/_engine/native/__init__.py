"""The native engine: a C++ kernel for CPUs, behind jax.ffi. kernel.h is where it starts."""
