"""A package for each task, and what tasks share. `registry` lists them."""
