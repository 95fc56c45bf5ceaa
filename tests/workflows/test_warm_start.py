import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import tfrec_debias as td
from tfrec_debias.config import METHODS
from tfrec_debias.config.keywords import to_config
from tfrec_debias.data.tables.inputs import to_arrays
from tfrec_debias.datasets import simulator
from tfrec_debias.features.history import History
from tfrec_debias.features.table import encode_config
from tfrec_debias.training.checkpoints import Checkpoints

DAY = 86_400


def days(*numbers, new_ids=False):
    parts = []
    for number in numbers:
        random = np.random.default_rng(number)
        part = pd.DataFrame(random.integers([30, 5, 3], size=(600, 3)) * (1 + new_ids), columns=["u", "i", "slot"])
        part["t"], part["x"] = 1_700_000_000 + number * DAY + np.arange(600), random.normal(number, size=600)
        parts.append(part.assign(c=random.random(600) < 0.3, tags=[f"a,{i}" for i in part["i"]]))
    return pd.concat(parts, ignore_index=True)


def test_every_known_token_keeps_its_row_and_every_number_its_scale_and_the_rates_add_up(tmp_path):
    settings = {"click": "c", "time": "t", "categorical": ["u", "i"], "numeric": ["x"], "multi_valued": ["tags"]}
    settings |= {"crosses": [["u", "i"], ["u", "i", "x"]], "rates": [["u", "i"]], "propensity_only": ["slot"]}
    first, second = days(0, 1), days(2, new_ids=True)
    old = encode_config(to_config(first, settings))
    old.history.write(tmp_path)
    both = pd.concat([first, second])
    new = encode_config(to_config(both, settings), earlier=History.read(tmp_path))
    assert len(new.log) == len(second)
    assert "1,200 rows" in new.log.notes[0]
    assert new.encoder.layout.table_rows > old.encoder.layout.table_rows

    columns = to_arrays(old.log._open().read())
    before, after = old.encoder(columns), new.encoder(columns)
    np.testing.assert_array_equal(np.sort(new.origins[after["ids"]]), np.sort(before["ids"]))
    np.testing.assert_array_equal(after["dense"][:, :2], before["dense"][:, :2])
    scratch = encode_config(to_config(both, settings)).encoder(columns)
    np.testing.assert_allclose(after["dense"][:, -1], scratch["dense"][:, -1], atol=1e-6)

    user, slot = new.origins[new.cache.ids[:, 0]], new.origins[new.cache.ids[:, -1]]
    assert (user[second["u"] >= 30] == old.encoder.layout.first_rows[0]).all()
    assert set(slot[second["slot"] == 2]) == set(old.cache.ids[first["slot"] == 2, -1])


def test_a_little_new_data_keeps_what_the_model_knew_and_teaches_a_new_shop(model, world):
    log, new = world
    later = simulator.simulate(2_000, sample=2, users=200, shops=60, ctr=0.3, cvr=0.15)
    later["ts"] += log["ts"].max() - later["ts"].min() + (log["ts"].max() - log["ts"].min())
    hit = later[later["clicked"] == 1][:150].assign(shop_id=9_999, ordered=1)
    warm = td.fit(pd.concat([later, hit]), warm_start=model, verbose=False, **simulator.COLUMNS)
    before, after = model.predict(new), warm.predict(new)
    assert after["cvr"].corr(before["cvr"]) > 0.9
    assert (after["extrapolated"] == before["extrapolated"]).mean() > 0.99
    assert warm.metrics["tau"] == model.metrics["tau"]
    widths = [(logit(scores["upper"]) - logit(scores["lower"])).mean() for scores in (before, after)]
    assert 0.8 < widths[1] / widths[0] < 1.5
    with pytest.warns(td.DataWarning):
        known, unknown = (warm.predict(new.assign(shop_id=shop))["cvr"].mean() for shop in (9_999, 8_888))
    assert known > 1.5 * unknown


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "no row that is later"),
        ({"numeric": ["price"]}, "change in features.numeric"),
        ({"backbone": {"embedding_dim": 4}}, r"backbone.embedding_dim \(from 8 to 4\)"),
        ({"method": "catboost"}, "cannot be warm-started"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(model, world, settings, message):
    with pytest.raises(td.InputError, match=message):
        td.fit(world[0], warm_start=model.path, verbose=False, **simulator.COLUMNS | settings)


def test_the_candidates_and_the_split_of_a_warm_start_come_from_the_new_rows(tmp_path):
    settings = {
        "conversion": "c",
        "time": "t",
        "user": "u",
        "item": "i",
        "categorical": ["u", "i"],
        "calendar": "weekday",
    }
    log = days(0, 1, 2, new_ids=True).assign(i=lambda table: table.index % 197)
    log.loc[0, "t"] += 9_000 * DAY
    earlier = encode_config(to_config(log[:1200], settings)).history
    new = encode_config(to_config(log[1:1200], {**settings, "validation": log[1200:]}), earlier=earlier).log
    assert (~new.candidate).sum() == 600
    assert new.candidate.any()
    assert new.time.min() == log["t"][1200]
    assert new.validation.mean() == pytest.approx(0.1, abs=0.05)


def test_a_new_id_starts_from_the_unknown_row_with_nothing_learned():
    carried = Checkpoints(origins=np.array([0, 1, 2, 1, 3, 4, 3])).carried
    assert carried(np.arange(5) * 10, 7).tolist() == [0, 10, 20, 10, 30, 40, 30]
    assert carried(np.arange(5) * 10, 5, fresh=-1).tolist() == [0, 10, 20, -1, 30]


def test_a_missing_stage_is_refused(model, world, tmp_path):
    (model.save(tmp_path / "run") / "weights/student.1.npz").unlink()
    with pytest.raises(td.InputError, match="missing or damaged"):
        td.fit(world[0], warm_start=tmp_path / "run", **simulator.COLUMNS)


@pytest.mark.long
@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("catboost", "stack")])
def test_every_method_continues_day_after_day_with_a_window(method):
    log = days(0, 1, 2, 3, 4).assign(y=lambda table: table["c"] & (table["slot"] == 0), x=lambda table: table.index % 7)
    log["i"] += log.index // 600
    settings = {"click": "c", "conversion": "y", "time": "t", "categorical": ["u", "i", "slot"], "numeric": ["x"]}
    settings |= {"conversion_window": "12h", "rates": ["i"], "method": method, "max_epochs": 2, "refit": False}
    model = None
    for rows in (1800, 2400, 3000):
        model = td.fit(log[:rows], warm_start=model, verbose=False, **settings)
    assert model.evaluate(log)["cvr"]["clicked"]["auc"] > 0.8
