"""The names of a SavedModel's signatures and outputs."""

DEFAULT = "serving_default"
EXAMPLES = "serving_examples"
"""The same outputs, from one serialised tf.Example for each row."""
WITH_ERRORS = "serving_with_errors"
"""The same outputs, with the row's `rule` and the errors that it shares with other rows, which `whatif` needs."""
MANIFEST = "manifest"
"""For each of its `rows`, the JSON that tells a client how to read a table for this model."""
UNSEEN = "unseen"
"""Which `tokens`, [batch, categorical features], the model does not know."""

OUTPUTS = ("cvr", "ctr", "ctcvr", "propensity", "lower", "upper", "extrapolated", "ctr_unblocked")
