"""From a table to a run folder, and from a model to scores."""
