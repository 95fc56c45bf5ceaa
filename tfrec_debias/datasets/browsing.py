"""The simulated platform with a browsing history and a dish's photo in each row, whose effects are known."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tfrec_debias.datasets import simulator

COLUMNS: dict[str, Any] = {**simulator.COLUMNS, "sequence": {"history": "shop_id"}, "vector": ["photo"]}
"""The roles of the columns, as keywords of `fit`."""

_LOOKS, _WITHOUT_PHOTO, _CLICK_SHARE = 8, 0.05, 0.7


def simulate_browsing(
    rows: int = 100_000,
    *,
    seed: int = 0,
    sample: int = 0,
    mood: float = 0.6,
    craving: float = 1.5,
    appeal: float = 0.6,
    photo_length: int = 32,
    **options: Any,
) -> pd.DataFrame:
    """Returns the log of `simulate` with two more columns, and with true rates and labels that depend on them.

    `history` holds the shops that the user has just browsed: one of each cuisine, in a random order. Only that order
    matters. Over all orders of the same shops, the logits have the same mean whichever shops they are.

    `photo` is a noisy embedding of eight hidden looks of the dish, and is missing in one row of twenty.

    Args:
        rows: As for `simulate`.
        seed: As for `simulate`.
        sample: As for `simulate`.
        mood: The standard deviation of what the shop browsed last adds to the logit of an order.
        craving: What that logit gains if the cuisine browsed last is the candidate's. It halves with each step back.
        appeal: The standard deviation of what the photo adds. All three move clicks too, by 0.7 times as much.
        photo_length: How many numbers a photo has.
        **options: Any other argument of `simulate`.
    """
    log, random = (
        simulator.simulate(rows, seed=seed, sample=sample, **options),
        np.random.default_rng([seed, 20, sample]),
    )
    menus = log.groupby("cuisine")["shop_id"].unique()
    order = random.permuted(np.tile(np.arange(len(menus)), (rows, 1)), axis=1)
    shops = np.take_along_axis(np.stack([random.choice(menu, rows) for menu in menus], 1), order, 1)
    moods = np.random.default_rng([seed, 21]).normal(0, mood, shops.max() + 1)[shops]
    cravings = craving * 0.5 ** np.arange(len(menus))[::-1]
    is_own = order == menus.index.get_indexer(pd.Index(log["cuisine"]))[:, None]
    shift = moods[:, -1] - moods.mean(axis=1) + is_own @ (cravings - cravings.mean())

    looks, has_photo = random.normal(size=(rows, _LOOKS)), random.random(rows) >= _WITHOUT_PHOTO
    axes = np.random.default_rng([seed, 22]).normal(size=(_LOOKS, photo_length))
    photos = (looks @ axes + random.normal(0, 0.5, (rows, photo_length))).astype(np.float32)
    shift += has_photo * appeal * looks.sum(axis=1) / np.sqrt(_LOOKS)

    log["history"] = [",".join(map(str, each)) for each in shops.tolist()]
    log["photo"] = pd.Series(list(photos), log.index, object).where(has_photo, None)
    log["true_ctr"] = expit(logit(log["true_ctr"]) + _CLICK_SHARE * shift)
    log["true_cvr"] = expit(logit(log["true_cvr"]) + shift)
    log["clicked"] = log["shown"] * (random.random(rows) < log["true_ctr"])
    log["ordered"] = log["clicked"] * (random.random(rows) < log["true_cvr"])
    return log
