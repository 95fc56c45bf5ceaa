"""Keeps a model from replacing a live one that is clearly better."""

from collections.abc import Callable, Iterator
from pathlib import Path

from tfrec_debias.errors import InputError
from tfrec_debias.evaluation.populations import DEBIASED, Report
from tfrec_debias.evaluation.skill import fails_on_test, on_test_table
from tfrec_debias.evaluation.snapshots import changes
from tfrec_debias.serving.fitness import live_version, refusal
from tfrec_debias.serving.manifest import Manifest

# Two healthy runs differ too, and a large table finds that significant. So the whole interval must lie past these.
_LOSS_SHARE, _AUC_GAP = 0.01, 0.01
_NAMED_CHANGES = 5


def require_no_worse(saved_model: Path, base: Path, evaluate: Callable[..., Report], notes: list[str]) -> None:
    """Raises unless the model may be published. `evaluate` measures it on a test table, `against` another."""
    live, manifest, reasons = live_version(base), Manifest.read(saved_model), []
    result = evaluate(against=[live] if live else [])
    target = manifest.config.data.target
    held = manifest.metrics.get("validation", {}).get(target.output, {}).get(target.observed_rows, {"auc": None})
    if fails_on_test(held, tested := on_test_table(target, {"test": result})):
        raise refusal([f"The model shows no skill on the test table, where its AUC is {tested['auc']:.3f}."])
    if not live:
        notes.append(f"{base} has no version yet, so the model is compared with none.")
        return
    if DEBIASED not in result:
        raise InputError(f"The test table has no label outside the blocked region, so it cannot compare with {live}.")
    if losses := list(_losses(result)):
        reasons.append(f"On the test table it is clearly worse than {live}: {'; '.join(losses)}.")
    before, now = (Manifest.read(each).metrics.get("snapshot") for each in (live, saved_model))
    if before and now and (found := changes(before, now)):
        more = [f"{len(found) - _NAMED_CHANGES} more have changed."] * (len(found) > _NAMED_CHANGES)
        reasons += [f"Its log looks broken beside that of {live}.", *found[:_NAMED_CHANGES], *more]
    if reasons:
        raise refusal(reasons)


def _losses(result: Report) -> Iterator[str]:
    for pair in result[DEBIASED]["pairs"]:
        output, low, high = pair["output"], pair["low"], pair["high"]
        if pair["metric"] == "log_loss" and low > _LOSS_SHARE * next(iter(result[output].values()))["log_loss"]:
            yield f"the log loss of {output} is higher by {low:.4f} to {high:.4f}"
        if pair["metric"] == "rmse" and low > _LOSS_SHARE * next(iter(result[output].values()))["rmse"]:
            yield f"the RMSE of {output} is higher by {low:.3g} to {high:.3g}"
        if pair["metric"] == "auc" and high < -_AUC_GAP:
            yield f"the AUC of {output} is lower by {-high:.3f} to {-low:.3f}"
