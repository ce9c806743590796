"""The standard head frame, finding the head in an image, and registration."""
