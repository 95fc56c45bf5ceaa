"""The order of rows, the scale of weights, the padding of lists and the cut into files change nothing."""

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.sampling import spread
from tfrec_debias.features.table import encode_config

SETTINGS = {
    "click": "c",
    "conversion": "y",
    "weight": "w",
    "derive": {"area": "left(zip, 1)", "code": "upper(coupon)"},
    "categorical": ["shop", "area", "code"],
    "numeric": ["x"],
    "multi_valued": ["seen"],
    "propensity_only": ["offset"],
}


def draw(seed, rows=3_000):
    """Sorted by `x`, its first rows alone would give `zip`, `coupon` and `offset` another kind."""
    random = np.random.default_rng(seed)
    x, shop, seen = random.normal(size=rows), random.integers(12, size=rows), random.integers(1, 21, (rows, 3))
    click = random.random(rows) < 0.35 + 0.1 * np.tanh(x)
    return pd.DataFrame(
        {
            "t": 1_700_000_000 + random.permutation(rows) * 300,
            "x": x,
            "shop": shop,
            "zip": np.where(x > 1, "01067", "80331"),
            "coupon": np.where(x > 0.5, "na", ""),
            "offset": np.where(x > 0, random.integers(500, size=rows), 0),
            "seen": [",".join(map(str, each)) for each in seen],
            "w": random.choice([1.0, 2.5], rows),
            "c": click,
            "y": click & (random.random(rows) < 0.1 + 0.25 * (seen <= 5).sum(1)),
        }
    )


def as_files(table, folder):
    (folder := folder / "parts").mkdir()
    table = table.sort_values("x")
    table[:40].to_csv(folder / "0.csv", index=False)
    table[40:1_000].to_parquet(folder / "1.parquet")
    table[1_000:1_001].to_json(folder / "2.jsonl", orient="records", lines=True, double_precision=15)
    table[1_001:].to_csv(folder / "3.csv.gz", index=False)
    return folder


CHANGES = {
    "shuffled": lambda table, _: table.sample(frac=1, random_state=1),
    "sorted by label": lambda table, _: table.sort_values(["y", "c"], ascending=False),
    "tiny weights": lambda table, _: table.assign(w=table["w"] * 1e-7),
    "large weights": lambda table, _: table.assign(w=table["w"] / 3e-4),
    "padded": lambda table, _: table.assign(seen="0," * 47 + table["seen"]),
    "cut into files": as_files,
}


def encoding(table, candidates):
    """Everything that a method gets, in the order of time."""
    encoded = encode_config(to_config(table, SETTINGS | {"time": "t", "rates": ["shop"], "candidates": candidates}))
    log, outcomes = encoded.log, encoded.log.outcomes
    columns = [encoded.cache.ids, encoded.cache.dense, log.validation, outcomes.stage, outcomes.weight]
    return np.column_stack(columns)[np.lexsort([log.candidate, log.time])]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("change", CHANGES)
def test_the_encoded_log_is_the_same(tmp_path, seed, change):
    table, candidates = draw(seed), draw(seed).drop(columns=["c", "y", "w"])[::10]
    if change == "padded":
        changed = [CHANGES[change](each, tmp_path) for each in (table, candidates)]
    else:
        changed = [CHANGES[change](table, tmp_path), candidates]
    np.testing.assert_allclose(encoding(*changed), encoding(table, candidates), rtol=0, atol=1e-4)


def scores(table):
    model = td.fit(table, method={"name": "ips", "members": 1}, verbose=False, **SETTINGS)
    return model.predict(draw(9, 500))["cvr"]


@pytest.fixture(scope="module")
def expected():
    return scores(draw(0, 8_000))


@pytest.mark.parametrize(
    ("changes", "noise"), [(["tiny weights", "padded"], 1e-3), (["sorted by label"], 0.06), (["cut into files"], 0.06)]
)
def test_the_scores_stay_within_noise(expected, tmp_path, changes, noise):
    """Without a time, another order of the rows gives another split, as another seed would."""
    table = draw(0, 8_000)
    for change in changes:
        table = CHANGES[change](table, tmp_path)
    assert (scores(table) - expected).abs().mean() < noise < expected.std() / 2


def test_a_sample_sees_every_phase_of_a_table_that_repeats():
    position = np.arange(100_000) % 10
    assert np.bincount(position[spread(100_000, 10_000)]) == pytest.approx([1_000] * 10, rel=0.1)
