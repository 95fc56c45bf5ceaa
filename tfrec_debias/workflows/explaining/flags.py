"""Names the rule or the range that flagged a row."""

import numpy as np
import pyarrow as pa

from tfrec_debias.serving import signatures
from tfrec_debias.serving.graph import Graph
from tfrec_debias.workflows.explaining.curves import flagged, numeric_inputs, with_values

_HALVINGS = 32
_UNNAMED = "It lies in the blocked region, in a part that no rule of the model describes."


def reasons(graph: Graph, rows: pa.Table) -> list[str]:
    """Returns why each row is flagged, or "" if it is not. Ranges are found only if some row is not flagged."""
    if not (marks := flagged(scores := graph.score(rows))).any():
        return [""] * len(rows)
    scores = graph.with_errors().score(rows) if signatures.WITH_ERRORS in graph.signatures else scores
    rules = scores.get("rule", np.full(len(rows), b""))
    found = [[f"It is blocked by the rule {rule.decode()}."] if rule else [] for rule in rules]
    marked, ordinary = np.flatnonzero(marks), np.flatnonzero(~marks)
    for name in numeric_inputs(rows) if len(ordinary) else ():
        # A value is to blame if it alone flags every one of a few ordinary rows, which a rule of two features will not.
        values, probes = np.asarray(rows[name], np.float64), rows.take(ordinary[:8])
        row, probe = (each.ravel() for each in np.indices((len(marked), len(probes))))
        alone = flagged(graph.score(with_values(probes.take(probe), name, values[marked][row])))
        blamed = marked[alone.reshape(len(marked), -1).all(axis=1)]
        usual = values[ordinary][np.isfinite(values[ordinary])]
        for side, word in ((1, "above"), (-1, "below")) if len(usual) else ():
            edges = scores.get("edge", np.full(len(rows), b""))[blamed] != name.encode()  # the rule says it already
            if len(past := blamed[edges & (side * values[blamed] > (side * usual).max())]):
                limit = _limit(graph, probes, name, side * (side * usual).max(), side * (side * values[past]).min())
                for at in past:
                    found[at].append(f"{name} is {values[at]:.6g}, {word} the known range, which ends at {limit:.4g}.")
    return [(" ".join(each) or _UNNAMED) if mark else "" for each, mark in zip(found, marks, strict=True)]


def _limit(graph: Graph, probes: pa.Table, name: str, inside: float, outside: float) -> float:
    """Bisects between two values, on a scale that is logarithmic far from 0, since a stray value may be huge."""
    ends = np.arcsinh(np.clip([inside, outside], -1e37, 1e37))
    for _ in range(_HALVINGS):
        middle = np.full(len(probes), np.sinh(ends.mean()))
        ends[int(flagged(graph.score(with_values(probes, name, middle))).all())] = ends.mean()
    return float(np.sinh(ends[0]))
