import numpy as np
import pyarrow as pa
import pytest

from tfrec_debias.evaluation.snapshots import ALL, LATEST, changes, describe_feature, describe_rate

ROWS = 4_000


def snapshot(seed, rate=0.1, auc=0.6, days=14, **changed):
    """The last quarter of the rows is the latest."""
    random = np.random.default_rng(seed)
    columns = {
        "price": random.lognormal(3, 1, ROWS),
        "visits": random.poisson(0.7, ROWS).astype(float),
        "day": np.linspace(seed, seed + 14, ROWS),
        "weekend": (np.arange(ROWS) // 500 + seed) % 4 // 2 * 1.0,
        "city": random.choice(list("abcd"), ROWS),
    }
    columns |= {name: change(columns[name]) for name, change in changed.items()}
    table, label = pa.table(columns), random.random(ROWS) < rate
    return {"alone": {"aucs": {"price": auc}, "error": 0.01}} | {
        part: {
            "rows": ROWS - start,
            "duration": days,
            "rates": {"ordered": describe_rate(label[start:], np.ones(ROWS - start))},
            "features": {name: describe_feature(table[name][start:]) for name in columns},
        }
        for part, start in {ALL: 0, LATEST: ROWS * 3 // 4}.items()
    }


def lately(value):
    return lambda column: np.where(np.arange(ROWS) < ROWS * 3 // 4, column, value(column))


def test_healthy_days_differ_in_nothing_that_counts():
    days = [snapshot(seed, rate=0.1 + 0.01 * (seed % 2)) for seed in range(30)]
    assert [found for day in range(29) if (found := changes(days[day], days[day + 1]))] == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"rate": 0.05}, "In the training rows, the rate of 'ordered' fell"),
        ({"rate": 0}, "to 0.00%"),
        ({"price": lambda price: price / 1.609}, "Has its unit changed?"),
        ({"price": lately(lambda price: price * 100)}, "In the latest rows, 'price' mostly lies"),
        ({"price": lambda price: price * np.nan}, "'price' is missing in 100%, against 0% before."),
        ({"price": lately(np.zeros_like)}, "In the latest rows, 'price' has only one value"),
        ({"city": lambda city: np.full(ROWS, "unknown")}, "'city' has only one value, and had at least 4 before."),
        ({"auc": 0.75}, "'price' alone now predicts the label with an AUC of 0.750, against 0.600"),
    ],
)
def test_a_fault_is_named_once(fault, message):
    (found,) = changes(snapshot(0), snapshot(1, **fault))
    assert message in found


def test_a_weekend_flag_may_be_constant_in_one_day_but_not_in_two_weeks():
    assert changes(snapshot(0), snapshot(1, days=1, weekend=np.zeros_like)) == []
    assert "'weekend' has only one value" in changes(snapshot(0), snapshot(1, weekend=np.zeros_like))[0]


def test_a_repair_is_no_fault():
    assert changes(snapshot(0, rate=0.05, auc=0.5, price=np.zeros_like), snapshot(1, auc=0.75)) == []
