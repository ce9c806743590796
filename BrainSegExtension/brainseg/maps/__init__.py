"""Quantitative maps from diffusion and perfusion series: a step between reading and aligning."""
