"""Evaluates models, score columns and online experiments on tables with labels."""
