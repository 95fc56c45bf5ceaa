"""Estimates how likely each row's label was to be observed, and finds the region where it never is."""
