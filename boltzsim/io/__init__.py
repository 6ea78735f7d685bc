"""Saving and loading, and other people's file formats."""
