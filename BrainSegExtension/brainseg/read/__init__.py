"""Step 1: files become images with their geometry."""
