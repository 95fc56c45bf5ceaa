"""Scores tables with a trained model."""
