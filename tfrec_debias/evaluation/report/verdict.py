"""The one verdict of a run: ship, ship with limits, or do not ship."""

from collections.abc import Mapping
from typing import Any

from tfrec_debias.evaluation.report.checks import run_checks
from tfrec_debias.evaluation.report.reasons import EFFECTS, LIMIT, PASS, STOP

SHIP, SHIP_WITH_LIMITS, DO_NOT_SHIP = "ship", "ship with limits", "do not ship"
DECISIONS = {STOP: DO_NOT_SHIP, LIMIT: SHIP_WITH_LIMITS, PASS: SHIP}

Verdict = dict[str, Any]
"""The `decision`, and its `reasons` in order of weight. Each has a `check`, an `effect`, a `summary` and a `detail`."""


def judge(metrics: dict[str, Any]) -> Verdict:
    reasons = sorted(run_checks(metrics), key=lambda reason: EFFECTS.index(reason.effect))
    return {"decision": DECISIONS[reasons[0].effect], "reasons": [reason._asdict() for reason in reasons]}


def verdict_of(metrics: dict[str, Any]) -> Verdict:
    """Returns the stored verdict. A run from before there were verdicts is judged now."""
    return metrics.get("verdict") or judge(metrics)


def deciding(verdict: Verdict) -> list[dict[str, str]]:
    """Returns the reasons that are weighty enough to have made the decision."""
    return [reason for reason in verdict["reasons"] if DECISIONS.get(reason["effect"]) == verdict["decision"]]


def for_export(verdict: Verdict) -> Verdict:
    """Keeps only what a refusal needs, since the other reasons may name categories, which a SavedModel must not."""
    return verdict | {"reasons": [reason for reason in verdict["reasons"] if reason["effect"] == STOP]}


def headline(verdict: Verdict) -> str:
    return f"Verdict: {verdict['decision']}."


def in_brief(verdict: Verdict) -> str:
    return " ".join([headline(verdict), *(reason["summary"] for reason in deciding(verdict))])


def in_words(reason: Mapping[str, str]) -> str:
    return f"{reason['summary']} {reason['detail']}"
