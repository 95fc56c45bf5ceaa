"""Files or frames to one checked table: joins, derived columns, splits and candidates."""
