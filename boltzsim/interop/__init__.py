"""Bridges to other libraries, one module each: `dimod`, `networkx` and `sklearn`."""
