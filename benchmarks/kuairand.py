"""The blocked protocol on KuaiRand-Pure: python benchmarks/kuairand.py FOLDER"""

import argparse
from pathlib import Path

import numpy as np
from shared import TEACHER, TRIALS, print_table, score_methods, tune_baselines, tuned_baselines

from tfrec_debias.datasets import kuairand
from tfrec_debias.evaluation.metrics import summarize

BASELINES = ["naive", "esmm", "ips", "dr", "akbips", "akbdr", "dce-dr", "escm2-ips", "escm2-dr"]
PEER = "escm2-ips"  # the strongest on the test days, which validation does not choose
FIGURES = {"AUC": "auc", "KS": "ks", "log loss": "log_loss"}
SETTINGS = {**kuairand.COLUMNS, "patience": 1, "max_epochs": 4}  # as in tuning
RESAMPLES = 200


def weighted_aucs(label: np.ndarray, rate: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The AUC under each row of `weights`, from one sort."""
    positive, negative = np.flatnonzero(label == 1), np.flatnonzero(label == 0)
    negative = negative[np.argsort(rate[negative])]
    below = np.pad(weights[:, negative].cumsum(axis=1), ((0, 0), (1, 0)))
    beaten = sum(below[:, np.searchsorted(rate[negative], rate[positive], side)] for side in ("left", "right")) / 2
    return (weights[:, positive] * beaten).sum(axis=1) / weights[:, positive].sum(axis=1) / below[:, -1]


def main(folder: Path, out: Path, seeds: list[int], tune: int | None) -> None:
    log, rows, by_rule, runs = kuairand.load_kuairand(folder), [], [], []
    if tune is not None:
        train, _ = kuairand.blocked_protocol(log, kuairand.BLOCKING_RULES[1])
        tune_baselines("kuairand", BASELINES, train, out / "tuning", tune, PEER, **kuairand.COLUMNS)
        return
    methods = tuned_baselines("kuairand") | {"teacher alone": TEACHER, "extradebias": "extradebias"}
    for number, rule in kuairand.BLOCKING_RULES.items():
        train, test = kuairand.blocked_protocol(log, rule)
        label, blocked = test["is_like"].to_numpy(), test["blocked"].to_numpy()
        for seed in seeds:
            results = score_methods(out / f"{number}-{seed}", methods, train, test, seed, **SETTINGS)
            runs.append((blocked, {method: scores["cvr"].to_numpy() for method, scores in results.items()}))
            for method, rate in runs[-1][1].items():
                whole, part = summarize(label, rate), summarize(label[blocked], rate[blocked])
                figures = {name: whole[metric] for name, metric in FIGURES.items()}
                figures |= {f"blocked {name}": part[metric] for name, metric in FIGURES.items()}
                figures["blocked predicted / actual"] = part["predicted_over_actual"]
                rows.append({"method": method, "seed": seed, **figures})
            flagged = results["extradebias"]["extrapolated"].to_numpy() == 1
            by_rule.append(
                {
                    "rule": number,
                    "seed": seed,
                    **figures,
                    "recall": flagged[blocked].mean(),
                    "precision": blocked[flagged].mean(),
                }
            )
    print_table("Means over the four rules", rows, ["method"], digits=4)
    print_table("ExtraDebias by rule", by_rule, ["rule"], digits=3)

    # Every rule has the same test rows, so one resampling of users pairs all methods, rules and seeds.
    users, user = np.unique(test["user_id"], return_inverse=True)
    draws = np.random.default_rng(0).poisson(size=(RESAMPLES, len(users)))[:, user]
    weights = np.vstack([np.ones(len(label)), draws])  # the first row is the test set itself
    aucs = {}
    for method in results:
        in_region = [weighted_aucs(label[b], rates[method][b], weights[:, b]) for b, rates in runs]
        everywhere = [weighted_aucs(label, rates[method], weights) for _, rates in runs]
        aucs[method] = np.column_stack([np.mean(in_region, axis=0), np.mean(everywhere, axis=0)])

    print("\nExtraDebias's lead in AUC, with a paired 95% bootstrap interval over users\n")
    print("| over | blocked subset | unrestricted |\n| --- | --- | --- |")
    for method in list(results)[:-1]:
        lead = aucs["extradebias"] - aucs[method]
        low, high = np.quantile(lead[1:], [0.025, 0.975], axis=0)
        print(
            f"| {method} | " + " | ".join(f"{lead[0, i]:+.4f} ({low[i]:+.4f}, {high[i]:+.4f})" for i in (0, 1)) + " |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks/kuairand"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument(
        "--tune", type=int, nargs="?", const=TRIALS, metavar="TRIALS", help="only renew the baselines' saved settings"
    )
    main(**vars(parser.parse_args()))
