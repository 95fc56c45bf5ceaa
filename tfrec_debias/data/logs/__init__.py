"""Builds the training log from its tables: labels, candidates, repairs and the validation split."""
