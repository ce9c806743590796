"""Simulated MR of lesions in real anatomy. Needs only torch and numpy."""
