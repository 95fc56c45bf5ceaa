"""Runs stages through Keras fit, with early stopping, TensorBoard and progress."""
