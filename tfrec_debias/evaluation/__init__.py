"""Metrics, calibration, debiased estimates and the report. Nothing here needs TensorFlow."""
