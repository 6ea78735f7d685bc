"""Figures of results and models. None needs a display."""

from boltzsim.plots.choosing import plot

__all__ = ["plot"]
