"""Step 5: results become files, whole or not at all."""
