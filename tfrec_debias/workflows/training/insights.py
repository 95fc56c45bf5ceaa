"""What the exported model says about a sample of its own log: which features matter, and each rule's rate."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from tfrec_debias.data.tables.inputs import feature_kinds
from tfrec_debias.features.cache import spread_evenly
from tfrec_debias.features.table import EncodedTable
from tfrec_debias.propensity.propensities import Propensities
from tfrec_debias.propensity.rules import Threshold, matches
from tfrec_debias.serving import signatures
from tfrec_debias.serving.graph import Graph
from tfrec_debias.workflows.explaining.curves import main_curves
from tfrec_debias.workflows.explaining.shapley import attribute, draw, importance
from tfrec_debias.workflows.scoring.intervals import error_sums, group_errors, interval
from tfrec_debias.workflows.training.reporting import sample_rows

_MOST_INPUTS = 64  # the cost grows with their square, so a wider model is left to `explain`
_EXPLAINED_ROWS, _WALKS, _SCORED_ROWS, _RULE_ROWS = 200, 16, 32_000, 500
_SAMPLE_ROWS, _SAMPLE_CELLS = 5_000, 2_000_000


class Sample(NamedTuple):
    """Numbered rows of the log, and what the served model takes for them."""

    rows: np.ndarray
    inputs: pa.Table


def read_samples(table: EncodedTable, *masks: np.ndarray) -> list[Sample]:
    """Returns a sample of the rows in each mask, from one pass over the log."""
    names = list(feature_kinds(table.config.features, table.config.data.time))
    samples = [sample_rows(table.log, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names)), mask) for mask in masks]
    wanted = np.unique(np.concatenate(samples))
    inputs = pa.Table.from_batches(list(table.log.batches(wanted, names))).select(names).combine_chunks()
    return [Sample(rows, inputs.take(np.searchsorted(wanted, rows))) for rows in samples]


def explain_run(table: EncodedTable, graph: Graph, propensities: Propensities, sample: Sample) -> dict[str, Any]:
    """`sample` is one of the population."""
    if (width := sample.inputs.num_columns) > _MOST_INPUTS:
        return {}
    drawn = draw(propensities.population_weight[sample.rows], min(_EXPLAINED_ROWS, _SCORED_ROWS // (_WALKS * width)))
    population, count = sample.inputs.take(drawn), len(drawn)
    ranking = importance(attribute(graph, population, count, _WALKS), count)
    numeric, output = table.encoder.layout.numeric, table.config.data.target.output
    edges = [numeric[each.feature] for rule in propensities.rules for each in rule if isinstance(each, Threshold)]
    curves = main_curves(graph, population, [*edges, *ranking[output]])
    plotted = [name for name in (output, "lower", "upper", "flagged") if name in (*graph.outputs, "flagged")]
    return {
        "importance": ranking,
        "feature_curves": {
            name: {"values": curve.index.tolist(), **curve[plotted].round(6).to_dict("list")}
            for name, curve in curves.items()
        },
    }


def rates_by_rule(
    table: EncodedTable, graph: Graph, propensities: Propensities, region: Sample
) -> list[dict[str, float]]:
    """For each rule, the mean rate behind it and any 90% interval, as `whatif` gives them; empty if it has no row."""
    target, layout, result = table.config.data.target, table.encoder.layout, []
    if not len(region.rows):
        return [{} for _ in propensities.rules]
    features, has_errors = table.cache.restricted(layout).take(region.rows), signatures.WITH_ERRORS in graph.signatures
    for rule in propensities.rules:
        if not len(places := spread_evenly(matches([rule], features, layout), _RULE_ROWS)):
            result.append(dict[str, float]())
            continue
        scores = (graph.with_errors() if has_errors else graph).score(region.inputs.take(places))
        shown = propensities.population_weight[region.rows[places]].astype(np.float64)
        trials = shown * scores.get("ctr_unblocked", 1) if target.needs_click else shown
        events = trials * scores[target.output]
        figures = {"rate": float(events.sum() / trials.sum())}
        if has_errors:
            terms = pd.DataFrame(
                {"impressions": shown, "trials": trials, "events": events} | error_sums(scores, events)
            )
            factors = interval(terms.sum(), group_errors(terms.groupby(scores["rule"]).sum(), 1), with_clicks=False)
            figures |= {end: float(figures["rate"] * factors[f"rate_{end}"]) for end in ("lower", "upper")}
        result.append(figures)
    return result
