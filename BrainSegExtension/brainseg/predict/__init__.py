"""Step 3: run the networks; the result is a probability image for each structure."""
