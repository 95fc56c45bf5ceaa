"""File formats: reads files and DataFrames as Arrow batches, and writes files safely."""
