import pandas as pd
import pytest

from tfrec_debias import Config, InputError
from tfrec_debias.workflows.init import guess_config


def guess(frame, tmp_path):
    frame.to_csv(tmp_path / "log.csv")
    (tmp_path / "config.yaml").write_text(guess_config(tmp_path / "log.csv", tmp_path / "config.yaml"))
    return Config.load(tmp_path / "config.yaml")


def test_roles_and_kinds(world, tmp_path):
    log = world[0].drop(columns=["user_x", "user_y", "shop_x", "shop_y"])
    log = log.assign(
        tags=log["cuisine"] + "," + log["tier"], request_id=log.index, basket=log["ordered"] * log["price"]
    )
    config = guess(log.rename(columns={"rating": "stars: #1"}), tmp_path)
    data, features = config.data, config.features
    assert data.train == tmp_path / "log.csv"
    roles = [data.user, data.item, data.time, data.shown, data.click, data.conversion]
    assert roles == ["user_id", "shop_id", "ts", "shown", "clicked", "ordered"]
    assert features.categorical == ["user_id", "shop_id", "segment", "cuisine", "tier"]
    assert features.numeric == ["budget", "price", "stars: #1", "distance_km"]
    assert (features.multi_valued, features.propensity_only, features.calendar) == (
        ["tags"],
        ["position"],
        ["hour"],
    )


def test_no_outcome_of_kuairand_becomes_a_feature(real_data, tmp_path):
    config = guess(pd.read_csv(next((real_data / "kuairand").glob("log_standard*"))), tmp_path)
    assert (config.data.click, config.data.conversion, config.data.time) == ("is_click", "is_like", "time_ms")
    assert set(config.features.columns) <= {"user_id", "video_id", "tab", "duration_ms", "hourmin"}


def test_bars_inside_cells_are_not_the_delimiter(tmp_path):
    config = guess(pd.DataFrame({"genres": ["a|b|c|d|e", "a|b|c|d|f"] * 20, "clicked": [0, 0, 1, 1] * 10}), tmp_path)
    assert (config.data.click, config.features.categorical) == ("clicked", ["genres"])


def test_a_table_with_no_label(tmp_path):
    with pytest.raises(InputError, match="no column of 0 and 1"):
        guess(pd.DataFrame({"x": range(5)}), tmp_path)


def test_a_log_of_job_ads(world, tmp_path):
    names = {"user_id": "Seeker ID", "shop_id": "Job ID", "clicked": "Viewed", "ordered": "Applied"}
    log = world[0][[*names, "cuisine"]].rename(columns={**names, "cuisine": "Device"})
    config = guess(log.assign(years_required=log.index % 12, prod_score=log.index % 97 / 100), tmp_path)
    assert [config.data.user, config.data.item, config.data.click, config.data.conversion] == list(names.values())
    assert config.features.categorical == ["Seeker ID", "Job ID", "Device"]
    assert config.features.numeric == ["years_required"]


def test_a_role_that_was_not_found_is_named(tmp_path):
    guess(pd.DataFrame({"device": ["ios", "web", "android"] * 20, "clicked": [0, 1] * 30}), tmp_path)
    text = (tmp_path / "config.yaml").read_text()
    assert "# conversion: COLUMN" in text
    assert "# user: COLUMN" in text
