"""Converts columns, however they were stored, to the kinds that their roles need."""
