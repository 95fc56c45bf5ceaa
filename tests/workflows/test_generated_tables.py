"""Whatever the table and the config, a run ends in rates or in one of the package's own errors."""

import numpy as np
import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.config import METHODS

ODD = [None, "", "NULL", " ", "inf", "-1e400", "1,5", "é", 2**63, -0.0, 1e38, "a,b", "[]", True, "2024-02-30", "\n"]


def generate(seed):
    random = np.random.default_rng(seed)
    rows = int(random.choice([1, 3, 12, 60, 300, 300, 900]))

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def some(*names):
        return [name for name in names if random.random() < 0.6]

    def ids():
        return random.integers(pick(1, 3, 20, 10**9), size=rows)

    table = pd.DataFrame({"u": ids(), "i": ids(), "k": ids().astype(str), "w": random.integers(3, size=rows)})
    table["x"] = pick(0, 1, 1e-40, 1e30) * random.standard_cauchy(rows)
    table["z"] = np.where(random.random(rows) < pick(0, 0.5, 1), np.nan, ids())
    table["tags"] = [",".join(random.choice(list("abc"), random.integers(4))) for _ in range(rows)]
    table["t"] = 1_700_000_000 + ids() * pick(1, 3600) % 10**8
    for name in ("c", "y", "s"):
        table[name] = random.random(rows) < pick(0.02, 0.3, 0.5, 0.5, 0.9, 1)
    for name in random.choice(table.columns, pick(0, 0, 1, 2)):
        table[name] = table[name].astype(object).mask(random.random(rows) < 0.1, pick(*ODD))

    settings = {"categorical": some("u", "i", "k"), "numeric": some("x", "z"), "multi_valued": some("tags")}
    settings |= pick(
        {"click": "c"}, {"click": "c", "conversion": "y"}, {"click": "c", "conversion": "y"}, {"conversion": "y"}
    )
    settings |= {
        "user": "u",
        "item": "i",
        "time": "t",
        "max_epochs": 2,
        "max_candidates": 500,
        "refit": pick(True, False),
    }
    extras = [
        *({"shown": "s"}, {"weight": "w"}, {"time": None}, {"calendar": "hour"}, {"candidates": "all_pairs"}),
        *(
            {"blocked": "x > 0"},
            {"conversion_window": "1h"},
            {"min_count": 1},
            {"max_vocabulary": 1},
            {"calibrate": True},
        ),
        *(
            {"rates": settings["categorical"][:1]},
            {"screened_crosses": 1},
            {"propensity_only": "w"},
            {"batch_size": 10**6},
        ),
        *({"backbone": "mf"}, {"backbone": "ncf"}, {"hashed": dict.fromkeys(settings["categorical"], 1)}),
        *({"method": pick(*METHODS)}, {"method": pick(*METHODS)}, {"derive": {"x": "1 / z"}}),
    ]
    settings["method"] = pick("naive", "ips", {"name": "extradebias", "teacher": {"members": 1}})
    for index in random.choice(len(extras), 3):
        settings |= extras[index]
    return table, settings


@pytest.mark.filterwarnings("ignore::tfrec_debias.DataWarning")
@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 150), marks=pytest.mark.long)], ids=str)
def test_rates_or_a_clear_error(seeds):
    trained = 0
    for seed in seeds:
        table, settings = generate(seed)
        try:
            scores = td.fit(table, verbose=False, **settings).predict(table)
        except td.InputError as error:
            assert len(str(error).splitlines()) == 1, seed
        else:
            assert ((scores >= 0) & (scores <= 1)).all(axis=None), seed
            trained += 1
    assert trained >= len(seeds) / 6
