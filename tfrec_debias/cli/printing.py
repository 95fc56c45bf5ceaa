"""Results as plain tables on standard output."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_HEADINGS = {
    "auc": "AUC",
    "user_auc": "user AUC",
    "ks": "KS",
    "log_loss": "log loss",
    "predicted_over_actual": "pred / actual",
}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4f}"


def frame(table: "pd.DataFrame") -> None:
    print(table.to_string(float_format=_number, na_rep="-"))


def report(result: dict[str, dict[str, dict[str, Any]]]) -> None:
    import pandas as pd

    rows = {
        f"{output} on {name}": metrics
        for output, populations in result.items()
        for name, metrics in populations.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index").astype(dict.fromkeys(_HEADINGS, float))
    frame(table.dropna(axis=1, how="all").rename(columns=_HEADINGS))


def run(metrics: dict[str, Any]) -> None:
    overlap = metrics["overlap"]
    print(f"Zero-propensity region: {overlap['region_share']:.1%} of the population")
    for rule in overlap["rules"]:
        print(f"  {rule['rule']}  ({rule['coverage']:.0%} of the region)")
    print(
        f"Observed rows: {overlap['observed_rows']:,}, worth {overlap['effective_sample_size']:,.0f} after weighting; "
        f"{overlap['clipped_share']:.1%} have a clipped propensity"
    )
    print("Validation" + (", before the refit on all rows:" if metrics["validation_is_before_refit"] else ":"))
    report(metrics["validation"])
    if "test" in metrics:
        print("Test:")
        report(metrics["test"])
