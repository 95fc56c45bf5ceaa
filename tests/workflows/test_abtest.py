import hashlib
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import tfrec_debias as td
from tfrec_debias.cli import app
from tfrec_debias.evaluation.abtest import relative_lift

LOG = pd.DataFrame(
    {
        "arm": ["stable"] * 4 + ["canary"] * 4,
        "user_id": [1, 1, 2, 2, 3, 3, 4, 4],
        "ts": ["2024-05-01 12:00:00Z", "2024-05-01 20:00:00Z"] * 4,
        "clicked": [1, 1, 1, 1, 1, 1, 1, 0],
        "ordered": [1, 0, 0, 1, 1, 1, 1, 0],
        "paid": [10, None, None, 10, 10, 10, 10, None],
        "cost": 1,
    }
)
COLUMNS = {"conversion": "ordered", "click": "clicked", "revenue": "paid", "cost": "cost", "time": "ts"}


def test_lifts_by_local_day_and_overall():
    result = td.abtest(LOG, time_zone="Asia/Shanghai", **COLUMNS)
    assert result.lifts["lift"].to_dict() == {
        **{("canary", "cvr", day): 1.0 for day in ("2024-05-01", "2024-05-02", "(all)")},
        **{("canary", "roi", day): lift for day, lift in {"2024-05-01": 1, "2024-05-02": 0, "(all)": 0.5}.items()},
    }
    assert (result.control, result.users, result.sample_ratio_p) == ("stable", {"canary": 2, "stable": 2}, 1)


def test_numbered_days_and_a_conversion_without_a_click():
    result = td.abtest(LOG.assign(ts=[2, 10] * 4, ordered=[1, 0, 0, 1, 1, 1, 1, 1]), **COLUMNS)
    assert result.lifts["lift"]["canary", "cvr"].to_dict() == {"2": 1, "10": 1, "(all)": 1}
    assert "1 rows of the DataFrame converted without a click" in result.notes[-1]


def test_with_one_row_a_user_the_interval_is_that_of_a_risk_ratio():
    control, treated = (
        pd.DataFrame({"hits": np.arange(1000) < hits, "rows": 1}, index=np.arange(1000) + first).astype(float)
        for hits, first in ((100, 0), (150, 1000))
    )
    error = np.sqrt((1 / 100 + 1 / 150 - 2 / 1000) * 1000 / 999)
    assert relative_lift(control, treated)["high"] == pytest.approx(
        1.5 * np.exp(stats.t.ppf(0.975, 300) * error) - 1, rel=1e-3
    )


def test_repeating_each_users_rows_does_not_narrow_the_interval():
    pd.testing.assert_frame_equal(td.abtest(pd.concat([LOG] * 9), **COLUMNS).lifts, td.abtest(LOG, **COLUMNS).lifts)


@pytest.mark.parametrize("share", [0.5, 0.05])
@pytest.mark.parametrize("logs", [100, pytest.param(1000, marks=pytest.mark.long)])
def test_a_a_intervals_exclude_zero_one_time_in_twenty(logs, share):
    excluded = []
    for seed in range(logs):
        random = np.random.default_rng(seed)
        user = np.repeat(np.arange(2000), random.geometric(0.15, 2000))
        ordered = random.random(len(user)) < random.beta(0.5, 3, 2000)[user]
        paid = ordered * random.lognormal(3, 1.2, 2000)[user]
        log = pd.DataFrame({"user_id": user, "ordered": ordered, "paid": paid, "cost": random.random(len(user))})
        log["arm"] = td.assign(user, canary_share=share, salt=str(seed))
        result = td.abtest(
            log, conversion="ordered", revenue="paid", cost="cost", shares={"stable": 1 - share, "canary": share}
        )
        excluded.append([*(result.lifts.eval("low > 0 or high < 0")), result.sample_ratio_p < 0.05])
    print("CVR, ROI and the sample ratio:", np.mean(excluded, axis=0))
    np.testing.assert_allclose(np.mean(excluded, axis=0), 0.05, atol=3 * np.sqrt(0.05 * 0.95 / logs))


def test_a_wrong_split_and_users_in_both_arms_are_reported():
    log = pd.DataFrame({"user_id": np.arange(3000), "ordered": np.arange(3000) % 2})
    log["arm"] = td.assign(log["user_id"], canary_share=0.1)
    assert "Sample ratio mismatch" in td.abtest(log, conversion="ordered").notes[0]
    planned = {"conversion": "ordered", "shares": {"stable": 90, "canary": 10}}
    assert td.abtest(log, **planned).notes == []
    (note,) = td.abtest(pd.concat([log, log.query("arm == 'stable'")[:5].assign(arm="canary")]), **planned).notes
    assert note.startswith("5 users are in more than one arm")


def test_assignment_is_the_documented_hash_and_only_grows():
    users = np.arange(5000)
    small, large = (td.assign(users, canary_share=share, salt="s") == "canary" for share in (0.1, 0.3))
    assert (small <= large).all()
    assert list(large) == [
        hashlib.sha256(f"s:{user}".encode()).digest()[0:8] < (int(0.3 * 2**64)).to_bytes(8) for user in users
    ]
    for spelling in (users.astype(float), users.astype(str), users.tolist()):
        assert (td.assign(spelling, canary_share=0.3, salt="s") == np.where(large, "canary", "stable")).all()


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LOG[:4], {}, "2 to 20 arms"),
        (LOG.replace("stable", "old"), {}, "which arm is the control"),
        (LOG, {"control": "stabel"}, "Did you mean 'stable'"),
        (LOG.assign(user_id=[1, None] * 4), {}, "row 2, column 'user_id'"),
        (LOG, {"revenue": "paid"}, "both"),
        (LOG, {"shares": {"canary": 0.1}}, "each of the arms"),
        (LOG, {"time_zone": "Mars"}, "unknown time zone"),
    ],
)
def test_mistakes(table, options, message):
    with pytest.raises(td.InputError, match=message):
        td.abtest(table, conversion="ordered", **options)


def test_the_command(tmp_path):
    LOG.assign(ordered=[0] * 4 + [1] * 4).to_csv(tmp_path / "log.csv")
    arguments = ["abtest", str(tmp_path / "log.csv"), *(f"--{key}={name}" for key, name in COLUMNS.items())]
    assert "+50.00%" in CliRunner().invoke(app, arguments).stdout
    printed = json.loads(CliRunner().invoke(app, [*arguments, "--share=canary=1", "--share=stable=1", "--json"]).stdout)
    assert [row["lift"] for row in printed["lifts"]] == [None, None, 0.5, 0.5]
