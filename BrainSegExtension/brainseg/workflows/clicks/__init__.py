"""Correct a draft with clicks."""
