"""Draws the README's picture from a run on the simulator: python pipelines/idea.py"""

import argparse
from pathlib import Path

import tfrec_debias as td
from tfrec_debias.datasets import simulator
from tfrec_debias.evaluation.report.chart import BLUE, GREY, ORANGE, format_ticks, new_axes, report_style, to_svg

FARTHEST_KM = 20


def main(rows, seed, out):
    log, new = (simulator.simulate(rows, seed=seed, sample=sample) for sample in (0, 1))
    # The platform's other rule has nothing to do with distance, and would blur the edge.
    new = new[(new["distance_km"] < FARTHEST_KM) & (~new["blocked"] | (new["distance_km"] > simulator.RADIUS_KM))]
    naive, debiased = (td.fit(log, method=name, seed=seed, **simulator.COLUMNS) for name in ("naive", "extradebias"))
    scores = debiased.predict(new).assign(naive=naive.predict(new)["cvr"]).join(new[["distance_km", "true_cvr"]])
    means = scores.groupby(scores["distance_km"] // 1).mean()
    print(means[["distance_km", "true_cvr", "naive", "cvr", "lower", "upper"]].to_string(index=False))

    with report_style():
        axes = new_axes("Distance to the shop, km", "Conversion rate, log scale", width=720, height=320)
        axes.axvspan(simulator.RADIUS_KM, FARTHEST_KM, color="#f1f2f4", zorder=0)
        axes.fill_between("distance_km", "lower", "upper", data=means, facecolor=BLUE, alpha=0.15)
        axes.plot("distance_km", "cvr", data=means, color=BLUE, label="ExtraDebias, with its bounds")
        axes.plot("distance_km", "naive", data=means, color=ORANGE, label="naive")
        axes.plot("distance_km", "true_cvr", "--", data=means, color=GREY, label="true rate")
        note = "Never shown: no clicks, no labels"
        axes.text(simulator.RADIUS_KM + 0.3, 0.9, note, transform=axes.get_xaxis_transform(), weight="bold")
        axes.set(xlim=(0, FARTHEST_KM), yscale="log")
        format_ticks(axes.yaxis, percent=True)
        out.write_text(to_svg(axes, "True and predicted conversion rates by distance"), "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("docs/idea.svg"))
    main(**vars(parser.parse_args()))
