"""Phases that a method's chains may miss: how they are found and weighed."""
