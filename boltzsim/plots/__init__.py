"""Figures of results and models. None needs a display."""
