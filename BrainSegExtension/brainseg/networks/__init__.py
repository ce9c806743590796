"""Network architectures, their input scaling and the model folder format."""
