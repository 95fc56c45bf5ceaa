"""The names of a SavedModel's signatures and outputs."""

from collections.abc import Collection


def in_order(outputs: Collection[str]) -> list[str]:
    """Returns the names with those of `OUTPUTS` first, and then the others sorted."""
    return [name for name in OUTPUTS if name in outputs] + sorted(set(outputs) - set(OUTPUTS))


DEFAULT = "serving_default"
EXAMPLES = "serving_examples"
"""The same outputs, from one serialised tf.Example for each row."""
REGRESS = "regress"
"""For TF Serving's Regress method: the predicted rate of each tf.Example."""
CLASSIFY = "classify"
"""For its Classify method: every output of each tf.Example, as a label and a score."""
RANK = "rank"
"""The same outputs, [requests, candidates]. A request is a tf.Example with one value, or one for each candidate."""
MOST_CANDIDATES = 10_000
WITH_ERRORS = "serving_with_errors"
"""The same outputs, with the row's `rule` and the errors that it shares with other rows, which `whatif` needs."""
MANIFEST = "manifest"
"""For each of its `rows`, the JSON that tells a client how to read a table for this model."""
UNSEEN = "unseen"
"""Which `tokens`, [batch, categorical features], the model does not know."""

OUTPUTS = ("cvr", "ctr", "ctcvr", "propensity", "lower", "upper", "extrapolated", "ctr_unblocked")
