"""The blocked protocol on KuaiRand-Pure: python benchmarks/kuairand.py FOLDER"""

import argparse
from pathlib import Path

import numpy as np
from shared import BASELINES, ENSEMBLED, print_table, score_methods

from tfrec_debias.datasets import kuairand
from tfrec_debias.evaluation.metrics import auc_and_ks, summarize

METHODS = {**BASELINES, **ENSEMBLED, "extradebias": "extradebias"}
RESAMPLES = 200


def main(folder: Path, out: Path, seeds: list[int]) -> None:
    log, rows, by_rule, runs = kuairand.load_kuairand(folder), [], [], []
    for number, rule in kuairand.BLOCKING_RULES.items():
        train, test = kuairand.blocked_protocol(log, rule)
        label, blocked = test["is_like"].to_numpy(), test["blocked"].to_numpy()
        for seed in seeds:
            results = score_methods(
                out / f"{number}-{seed}",
                METHODS,
                lambda pair=(train, test): pair,
                **kuairand.COLUMNS,
                seed=seed,
            )
            runs.append((blocked, {method: scores["cvr"].to_numpy() for method, scores in results.items()}))
            for method, rate in runs[-1][1].items():
                whole, part = summarize(label, rate), summarize(label[blocked], rate[blocked])
                figures = {"AUC": whole["auc"], "log loss": whole["log_loss"], "blocked AUC": part["auc"]}
                figures |= {
                    "blocked log loss": part["log_loss"],
                    "blocked predicted / actual": part["predicted_over_actual"],
                }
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

    def mean_auc(method: str, weight: np.ndarray, only_blocked: bool) -> float:
        subsets = ((blocked | (not only_blocked)) & (weight > 0) for blocked, _ in runs)
        pairs = zip(subsets, runs, strict=True)
        return np.mean([auc_and_ks(label[s], rates[method][s], sample_weight=weight[s])[0] for s, (_, rates) in pairs])

    print("\nExtraDebias's lead in AUC, with a paired 95% bootstrap interval over users\n")
    print("| over | blocked subset | unrestricted |\n| --- | --- | --- |")
    weights = [np.ones(len(label)), *draws]
    aucs = {
        method: np.array([[mean_auc(method, w, only) for only in (True, False)] for w in weights]) for method in results
    }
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
    main(**vars(parser.parse_args()))
