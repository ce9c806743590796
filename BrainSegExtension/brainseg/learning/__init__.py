"""Training, simulation, and the evaluation of models."""
