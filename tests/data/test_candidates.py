import numpy as np
import pandas as pd
import pytest

from tfrec_debias import InputError

SETTINGS = {"click": "c", "user": "u", "item": "i", "categorical": ["u", "i", "hour"], "numeric": ["price"]}


@pytest.fixture
def log():
    random = np.random.default_rng(0)
    user, item = random.integers(20, size=300), random.integers(30, size=300)
    hour = 100 * user + random.integers(24, size=300)
    return pd.DataFrame({"u": user, "i": item, "price": 2.0 * item, "hour": hour, "c": random.integers(2, size=300)})


def candidates(result):
    columns = {name: pd.to_numeric(result.column(name).to_pandas().astype(object)) for name in result.kinds}
    return pd.DataFrame(columns)[result.candidate]


def pairs(frame):
    return set(zip(frame["u"], frame["i"], strict=True))


def test_all_pairs_are_exactly_those_not_shown(read, log):
    result = read(log, candidates="all_pairs", **SETTINGS)
    found = candidates(result)
    assert pairs(found) == {(u, i) for u in range(20) for i in range(30)} - pairs(log)
    assert (len(found), result.candidate_rate) == (len(pairs(found)), 1)
    assert not result.outcomes.shown[result.candidate].any()


def test_candidates_take_the_price_from_the_item_and_the_hour_from_the_user(read, log):
    found = candidates(read(log, candidates="all_pairs", **SETTINGS))
    assert (found["price"] == 2 * found["i"]).all()
    assert set(zip(found["u"], found["hour"], strict=True)) <= set(zip(log["u"], log["hour"], strict=True))


def test_a_sample_of_pairs_states_its_rate(read, log):
    result = read(log, candidates="all_pairs", max_candidates=300, **SETTINGS)
    assert result.candidate_rate == 0.5
    assert result.candidate.sum() / 0.5 == pytest.approx(600 - len(pairs(log)), rel=0.1)


def test_pair_within_side_tables_and_pair_features(read, log):
    users = pd.DataFrame({"u": range(20), "city": np.arange(20) % 2, "ux": np.arange(20)})
    items = pd.DataFrame({"i": range(30), "city": np.arange(30) % 2, "ix": np.arange(30)})
    join = [{"table": users, "key": "u"}, {"table": items, "key": "i"}]
    settings = {**SETTINGS, "numeric": ["gap"], "derive": {"gap": "abs(ux - ix)"}}
    found = candidates(read(log, candidates="all_pairs", pair_within="city", join=join, **settings))
    assert pairs(found) == {(u, i) for u in range(20) for i in range(30) if u % 2 == i % 2} - pairs(log)
    assert (found["gap"] == (found["u"] - found["i"]).abs()).all()


def test_a_table_keeps_its_own_columns_and_loses_the_pairs_already_shown(read, log):
    unseen = next((0, item) for item in range(30) if (0, item) not in pairs(log))
    listed = pd.DataFrame([unseen, tuple(log.loc[0, ["u", "i"]])], columns=["u", "i"]).assign(price=-1)
    result = read(log, candidates=listed, candidate_rate=0.1, **SETTINGS)
    assert candidates(result)[["u", "i", "price"]].to_numpy().tolist() == [[*unseen, -1]]
    assert result.candidate_rate == 0.1
    assert "1 pairs" in result.notes[0]
    assert "take hour from a row of the same user" in result.notes[1]


def test_a_rare_attribute_follows_its_item_and_an_unknown_item_has_none(read, log):
    log = log.assign(price=(log["i"] == 3).astype(int))
    found = candidates(read(log, candidates="all_pairs", **SETTINGS))
    assert (found["price"] == (found["i"] == 3)).all()
    result = read(log, candidates=pd.DataFrame({"u": [0], "i": [999]}), **SETTINGS)
    assert candidates(result)["price"].isna().all()
    assert "have an item that the log lacks" in result.notes[0]


def test_validation_pairs_are_not_candidates(read, log):
    found = candidates(read(log[:250], validation=log[250:], candidates="all_pairs", **SETTINGS))
    assert not pairs(found) & pairs(log)


def test_candidates_that_miss_a_join_are_refused(read, log):
    join = [{"table": pd.DataFrame({"i": range(30), "size": range(30)}), "key": "i"}]
    with pytest.raises(InputError, match="No i of"):
        read(log, candidates=pd.DataFrame({"u": [0], "i": ["s1"]}), join=join, **{**SETTINGS, "numeric": ["size"]})


def test_a_feature_of_the_pair_is_not_borrowed_from_other_rows(read, world):
    log = world[0].query("shown == 1")[:8_000]
    settings = {"click": "clicked", "user": "user_id", "item": "shop_id", "time": "ts", "candidates": "all_pairs"}
    with pytest.raises(InputError, match=r"'distance_km' has one value for each pair.*data\.derive"):
        read(log, numeric=["distance_km", "budget"], **settings)
    assert read(log, numeric=["budget", "price", "position"], **settings).candidate.any()
