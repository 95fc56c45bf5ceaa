"""The clustered bound search against a blocked scan of all pairs: python benchmarks/bound_search.py"""

import argparse
import resource
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import alone

SLICE_PAIRS = 8_000_000_000  # enough that the scan's set-up is a small part of its time


def embed(queries: int, anchors: int, path: Path) -> None:
    """Trains the default teacher on the simulator, and embeds new shown and blocked rows."""
    import pandas as pd
    import tensorflow as tf
    from shared import TEACHER

    from tfrec_debias.config.keywords import to_config
    from tfrec_debias.datasets import simulator
    from tfrec_debias.extrapolation.geometry import Geometry
    from tfrec_debias.features.table import encode_config
    from tfrec_debias.training.monitor import Monitor
    from tfrec_debias.workflows.training.training_run import TrainingRun

    world = {"seed": 1, "users": 10_000, "shops": 2_000, "blocked_share": 0.12}
    with closing(
        encode_config(to_config(simulator.simulate(1_000_000, **world), {**simulator.COLUMNS, "refit": False}))
    ) as table:
        teacher = TrainingRun.start(table, Monitor(verbose=False)).train(TEACHER).scorer.predictor
        shown = np.flatnonzero(table.log.outcomes.observed)[::40]
        geometry = Geometry(teacher.members, table.cache.restricted(table.encoder.layout).take(shown))

    @tf.function(reduce_retracing=True, autograph=False)
    def locate(columns):
        features = table.encoder(columns)
        return tf.concat([geometry(features), teacher.rate(features)[:, None]], 1)

    found, sample = {True: [], False: []}, 0
    while sum(map(len, found[True])) < queries or sum(map(len, found[False])) < anchors:
        sample += 1
        rows: pd.DataFrame = simulator.simulate(250_000, sample=sample, **world)
        types = table.encoder.input_types
        points = locate(
            {n: tf.constant(rows[n].astype(str if t == tf.string else t.name).to_numpy(), t) for n, t in types.items()}
        ).numpy()
        for blocked, parts in found.items():
            parts.append(points[rows["blocked"] == blocked])
    outer, inner = np.concatenate(found[True])[:queries], np.concatenate(found[False])[:anchors]
    np.savez(
        path,
        queries=outer[:, :-1],
        anchors=inner[:, :-1],
        values=inner[:, -1],
        lipschitz=geometry.lipschitz("gradient"),
    )


def measure(path: Path) -> None:
    from tfrec_debias.extrapolation import bounds

    queries, anchors, values, lipschitz = np.load(path).values()
    for function in (bounds.exact, bounds.clustered):  # traces their graphs
        function(queries[:10], anchors[:1000], values[:1000], lipschitz)
    started = time.perf_counter()
    lower, upper = bounds.search(queries, anchors, values, lipschitz)
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{len(queries):,} x {len(anchors):,} x {anchors.shape[1]}: {seconds:.1f} s, peak {peak:.1f} GB", flush=True)

    step = max(len(queries) // max(SLICE_PAIRS // len(anchors), 500), 1)
    subset, started = queries[::step], time.perf_counter()
    exact_lower, exact_upper = bounds.exact(subset, anchors, values, lipschitz)
    scan = (time.perf_counter() - started) * len(queries) / len(subset)
    wider = (upper - lower)[::step].mean() / (exact_upper - exact_lower).mean() - 1
    print(f"All pairs: {scan:,.0f} s by {len(subset):,} queries. {scan / seconds:.0f} times faster, {wider:.1%} wider.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=100_000)
    parser.add_argument("--anchors", type=int, default=1_000_000)
    sizes = parser.parse_args()
    with TemporaryDirectory() as folder:
        file = Path(folder) / "embeddings.npz"
        # A process for each, so that the peak memory is the search's own.
        alone(embed, sizes.queries, sizes.anchors, file)
        alone(measure, file)
