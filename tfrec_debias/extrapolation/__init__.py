"""The zero-propensity region, the Lipschitz constant and the search for bounds."""
