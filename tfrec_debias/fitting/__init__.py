"""The framework that methods are written in: the training data, the fitter, and the problem that joins them."""
