"""Estimates what a metric would be over the whole population, from the rows whose label was observed."""
