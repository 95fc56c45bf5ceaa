"""What a run keeps for a warm start, without any training."""

import json

import numpy as np
import pandas as pd
import pytest

from tfrec_debias import InputError
from tfrec_debias.config.keywords import to_config
from tfrec_debias.features.history import History
from tfrec_debias.features.table import encode_config

SETTINGS = {"click": "c", "time": "day", "categorical": ["user"], "multi_valued": ["friends"]}


def rows(day, seed, users=200, count=300):
    random = np.random.default_rng(seed)
    user = [f"user{number}@example.com" for number in random.integers(users, size=count)]
    return pd.DataFrame({"day": f"2024-05-0{day}", "user": user, "friends": user, "c": random.random(count) < 0.3})


def continued(folder, old, new, as_format_1=False, **settings):
    encode_config(to_config(pd.concat(old), SETTINGS | settings)).history.write(folder)
    if as_format_1:
        stored = json.loads((folder / "features.json").read_text())
        del stored["served"]["na_is_missing"]
        (folder / "features.json").write_text(json.dumps(stored))
    table = pd.concat(new).sample(frac=1, random_state=0)
    return encode_config(to_config(table, SETTINGS | settings), earlier=History.read(folder))


def contents(table):
    return sorted(zip(table.log.column("user").to_pylist(), table.log.outcomes.label, strict=True))


def listed(parts):
    return sorted(pd.concat(parts)[["user", "c"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("users", [3, 200])
@pytest.mark.parametrize("given_again", [slice(0, 2), slice(0, 0)], ids=["whole window", "new rows alone"])
@pytest.mark.parametrize("later_days", [0, 1])
def test_exactly_the_new_rows_of_the_last_day_are_read(tmp_path, users, given_again, later_days):
    old, new = [rows(1, 0, users), rows(2, 1, users)], [rows(2, 2, users, 900), rows(3, 3, users)][: 1 + later_days]
    table = continued(tmp_path, old, old[given_again] + new)
    assert contents(table) == listed(new)
    with pytest.raises(InputError, match="no row that is later"):
        encode_config(to_config(pd.concat(old + new), SETTINGS), earlier=table.history)


def test_after_format_1_the_whole_last_day_is_read_and_words_stay_missing(tmp_path):
    old, new = [rows(1, 0), rows(2, 1)], [rows(2, 2), rows(3, 3)]
    new[1].loc[0, "user"] = "NA"
    table = continued(tmp_path, old, old + new, as_format_1=True)
    assert contents(table) == listed([each.replace("NA", "") for each in old[1:] + new])
    assert table.config.data.na_is_missing


def test_a_run_holds_no_raw_id_and_a_warm_start_names_those_that_it_meets(tmp_path):
    settings = {"propensity_only": ["shown_by"], "derive": {"shown_by": "user"}}
    table = continued(tmp_path, [rows(1, 0, 20)], [rows(2, 1, 10)], **settings)
    assert not any(b"example.com" in path.read_bytes() for path in tmp_path.iterdir())
    tokens = table.encoder.vocabulary("user").tokens
    assert len(tokens) == 20
    assert {token for token in tokens if "@" in token} == set(rows(2, 1, 10)["user"])

    table.history.write(tmp_path)
    third = encode_config(to_config(rows(3, 2, 20), SETTINGS | settings), earlier=History.read(tmp_path))
    first = encode_config(to_config(rows(1, 0, 20), SETTINGS | settings))
    assert third.encoder.vocabulary("user").tokens == first.encoder.vocabulary("user").tokens
