"""Trains many times on one table, to compare methods or to tune one."""
