"""The vector type, random numbers and the decorators that all kernels are built on."""
