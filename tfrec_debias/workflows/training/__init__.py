"""Trains a config's method, and writes the run folder."""
