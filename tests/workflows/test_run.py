import json
import warnings

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrec_debias as td
from tfrec_debias.config.keywords import to_config
from tfrec_debias.features.table import encode_config
from tfrec_debias.workflows.training.checks import check_rule


def test_the_run_folder(model, world):
    names = {path.name for path in model.path.iterdir()}
    assert names == {
        "config.yaml",
        "metrics.json",
        "report.html",
        "run.json",
        "saved_model",
        "tensorboard",
        "weights",
        ".tfrec-debias-run",
    }
    assert td.Config.load(model.path / "config.yaml").method.teacher.name == "ips"
    assert model.metrics["validation_is_before_refit"]
    assert model.metrics["test"] == json.loads(json.dumps(model.evaluate(world[1])))
    assert model.metrics["test"]["cvr"]["clicked"]["rows"] == world[1]["clicked"].sum()


@pytest.mark.parametrize(
    ("run", "tags"),
    [
        (
            "propensity",
            "propensity weight effective_sample_size clipped_share extrapolated_share loss/cross_entropy",
        ),
        (
            "ips",
            "loss/ips validation/log_loss validation/auc validation/predicted_over_actual rows_per_second",
        ),
        ("refit/student", "loss/interpolation loss/extrapolation loss/bounds interval_width"),
    ],
)
def test_tensorboard(model, run, tags):
    scope, _, stage = run.rpartition("/")
    events = EventAccumulator(str(model.path / "tensorboard" / (scope or "training"))).Reload()
    assert {f"{stage}/{tag}" for tag in tags.split()} <= set(events.Tags()["tensors"])


def test_predict_keeps_the_index_and_scores_each_row_alone(model, world):
    new = world[1].sample(frac=1, random_state=0)
    scores = model.predict(new)
    assert scores.index.equals(new.index)
    assert scores["cvr"].between(scores["lower"], scores["upper"]).all()
    np.testing.assert_allclose(scores["ctcvr"], scores["ctr"] * scores["cvr"], rtol=1e-6)
    pd.testing.assert_frame_equal(model.predict(new[-1:]), scores[-1:], atol=1e-6)
    assert model.predict(new[:0]).shape == (0, 8)


def test_an_id_scores_alike_as_integer_float_and_text(model, world, tmp_path):
    new = world[1][:200]
    new.astype({"user_id": float}).to_csv(tmp_path / "new.csv", index=False)
    for table in (new.astype({"user_id": float}), new.astype({"user_id": str}), tmp_path / "new.csv"):
        pd.testing.assert_frame_equal(model.predict(table), model.predict(new))


def test_a_failed_predict_leaves_the_old_file(model, world, tmp_path):
    (out := tmp_path / "scores.csv").write_text("old")
    with pytest.raises(td.InputError, match="no column 'price'"):
        model.predict_to_file(world[1].drop(columns="price"), out)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("scores.csv", "old")]


def test_whatif_adds_up(model, world):
    pairs = world[1].query("blocked").assign(views=lambda table: 1 + table["position"])
    result, scores = model.whatif(pairs, by="tier", impressions="views", value="price"), model.predict(pairs)
    clicks, total = pairs["views"] * scores["ctr_unblocked"], result.loc["(all)"]
    assert total["conversions"] == pytest.approx((clicks * scores["cvr"]).sum())
    assert total["revenue"] == pytest.approx((clicks * scores["cvr"] * pairs["price"]).sum())
    assert total["revenue"] < total["revenue_upper"] < (clicks * scores["upper"] * pairs["price"]).sum()
    assert total["cvr"] == pytest.approx(total["conversions"] / clicks.sum())
    assert result["conversions"][:-1].sum() == pytest.approx(total["conversions"])
    assert result["conversions_lower"][:-1].sum() < total["conversions_lower"] < total["conversions"]
    assert result.loc["casual", "pairs"] == (pairs["tier"] == "casual").sum()
    assert list(model.whatif(pairs)) == ["pairs", "extrapolated", "cvr", "cvr_lower", "cvr_upper"]
    with pytest.raises(td.InputError, match="impressions"):
        model.whatif(pairs, value="price")


def test_a_rule_that_matches_nothing_is_noted(world):
    settings = {"click": "clicked", "numeric": ["price"], "blocked": "tier = 'Casual'"}
    assert "matches no row" in check_rule(encode_config(to_config(world[0], settings)))[0]


def test_a_wrong_column_or_unit_is_reported_and_a_usual_table_is_not(model, world):
    new = world[1]
    with warnings.catch_warnings(action="error", category=td.DataWarning):
        model.predict(new)
    with pytest.warns(td.DataWarning) as caught:
        model.predict(new.assign(price=new["price"] * 100, tier=new["tier"].str.upper(), rating=None))
    assert sorted(" ".join(str(warning.message).split()[:3]) for warning in caught) == [
        "'price' lies outside",
        "'rating' is missing",
        "'tier' has an",
    ]
    with pytest.warns(td.DataWarning, match="'user_id' has an unseen value in 100%"):
        model.evaluate(new.assign(user_id=-1 - new.index))


def test_bad_input_leaves_no_run_folder(world, tmp_path):
    log, new = world
    with pytest.raises(td.InputError, match="no column 'price'"):
        td.fit(log, test=new.drop(columns="price"), click="clicked", numeric=["price"], out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "settings",
    [
        {"click": "c", "conversion": "y", "numeric": ["x", "empty", "constant"]},
        {"conversion": "y", "user": "u", "item": "i", "categorical": ["u", "i"]},
        {"click": "c", "multi_valued": ["i"], "method": "extradebias"},
    ],
    ids=str,
)
def test_a_tiny_table_trains(settings):
    index = np.arange(40)
    log = pd.DataFrame({"u": index % 7, "i": index % 9, "x": index, "c": index % 2, "y": index % 4 == 1})
    log = log.assign(empty=None, constant=1)
    scores = td.fit(log, verbose=False, **settings).predict(log)
    assert ((scores >= 0) & (scores <= 1)).all(axis=None)


def test_a_list_with_bars_is_refused_with_an_expression_that_splits_it():
    log = pd.DataFrame({"My tags": ["a|b", "b"] * 50, "clicked": [0, 0, 1, 1] * 25})
    settings = {"click": "clicked", "multi_valued": ["My tags"]}
    with pytest.raises(td.InputError) as error:
        encode_config(to_config(log, settings))
    derive = json.loads(str(error.value).partition("data.derive: ")[2].partition(". If")[0])
    table = encode_config(to_config(log, {**settings, "derive": derive}))
    assert table.encoder.statistics.multi_valued["My tags"].tokens == ["b", "a"]
