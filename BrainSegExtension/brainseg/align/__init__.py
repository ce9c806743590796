"""Step 2: find the head and bring images onto the grids that the networks expect."""
