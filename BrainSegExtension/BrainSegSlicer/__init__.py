"""What the Slicer modules share. Only the worker process imports torch."""
