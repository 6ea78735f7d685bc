"""All numba code: arrays in, arrays out. Kernels are serial and release the GIL."""
