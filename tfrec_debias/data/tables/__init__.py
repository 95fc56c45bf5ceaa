"""Reads any table as checked columns, with its joins and its derived columns."""
