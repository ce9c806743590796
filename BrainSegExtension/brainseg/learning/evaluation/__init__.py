"""Accuracy measures and the frozen simulated test sets."""
