"""Fits networks to the training data through Keras fit, with early stopping, checkpoints and TensorBoard."""
