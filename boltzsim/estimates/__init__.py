"""The questions: they choose a method and check the answer."""
