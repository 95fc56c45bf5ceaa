"""Draws the README's picture from a run on the simulator: python pipelines/idea.py"""

import argparse
from pathlib import Path

import tfrec_debias as td
from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.report import render_chart
from tfrec_debias.evaluation.report.chart import BLUE, GREY, ORANGE, Axis, Chart, Series

FARTHEST_KM = 20


def main(rows, seed, out):
    log, new = (simulator.simulate(rows, seed=seed, sample=sample) for sample in (0, 1))
    # The platform's other rule has nothing to do with distance, and would blur the edge.
    new = new[(new["distance_km"] < FARTHEST_KM) & (~new["blocked"] | (new["distance_km"] > simulator.RADIUS_KM))]
    naive, debiased = (td.fit(log, method=name, seed=seed, **simulator.COLUMNS) for name in ("naive", "extradebias"))
    scores = debiased.predict(new).assign(naive=naive.predict(new)["cvr"]).join(new[["distance_km", "true_cvr"]])
    means = scores.groupby(scores["distance_km"] // 1).mean()
    print(means[["distance_km", "true_cvr", "naive", "cvr", "lower", "upper"]].to_string(index=False))

    at = means.to_dict("list")
    series = [
        Series("ExtraDebias, with its bounds", at["distance_km"], at["cvr"], BLUE, low=at["lower"], high=at["upper"]),
        Series("naive", at["distance_km"], at["naive"], ORANGE),
        Series("true rate", at["distance_km"], at["true_cvr"], GREY, dashed=True),
    ]
    axes = Axis("Distance to the shop, km", from_zero=True), Axis("Conversion rate, log scale", percent=True, log=True)
    blocked = simulator.RADIUS_KM, "Never shown: no clicks, no labels"
    chart = Chart(
        "True and predicted conversion rates by distance", *axes, series, shaded=blocked, width=720, height=320
    )
    out.write_text(render_chart(chart), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("docs/idea.svg"))
    main(**vars(parser.parse_args()))
