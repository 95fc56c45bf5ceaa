"""A food-delivery platform whose true rates are known, also for the pairs that it never shows."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from tfrec_debias.errors import InputError

RADIUS_KM = 10.0
BLOCKING_RULE = "distance_km > 10 OR (segment = 'student' AND tier = 'fine_dining')"
COLUMNS: dict[str, Any] = {
    "user": "user_id",
    "item": "shop_id",
    "time": "ts",
    "click": "clicked",
    "conversion": "ordered",
    "categorical": ["user_id", "shop_id", "segment", "cuisine", "tier"],
    "numeric": ["distance_km", "price", "budget", "rating"],
    "calendar": ["hour"],
    "propensity_only": ["position"],
}
"""The roles of the simulator's columns, as keywords of `fit`."""

_SEGMENTS = np.array(["student", "office", "family", "senior"])
_CUISINES = np.array(["pizza", "sushi", "burger", "noodles", "curry", "salad", "tacos", "bakery"])
_TIERS = np.array(["fast_food", "casual", "fine_dining"])
_START = 1_714_521_600  # 2024-05-01 UTC
_DAY = 86_400
_DISTANCE_EFFECTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "straight": lambda km: -0.12 * km,
    "saturates": lambda km: 1.8 * np.exp(-km / 4),
    "turns": lambda km: -0.15 * np.abs(km - 4),
}
_POLICY_SHARE = 0.2  # of the blocked rows; the radius blocks the others


def simulate(
    rows: int = 100_000,
    *,
    seed: int = 0,
    sample: int = 0,
    users: int | None = None,
    shops: int | None = None,
    ctr: float = 0.2,
    cvr: float = 0.08,
    blocked_share: float = 0.16,
    beyond_radius: Literal["continues", "flattens", "reverses"] = "continues",
    price_cliff: bool = False,
    distance_effect: Literal["straight", "saturates", "turns"] = "straight",
    skewed: bool = False,
    leak: float = 0.0,
    outcomes: bool = False,
    mean_delay_days: float = 0.0,
    delay_by_price: float = 0.0,
) -> pd.DataFrame:
    """Draws two weeks of user-shop pairs, with their clicks and orders.

    The platform shows no shop beyond 10 km, and no fine dining to students. Those pairs are in the
    table with no click. Distance, price, taste and quality drive both clicks and orders, so clicked
    rows convert better than others; the position drives clicks alone.

    Args:
        rows: The number of rows.
        seed: Draws the world: its users, shops and their tastes.
        sample: Draws the rows. Another value gives a test set from the same world.
        users: The number of users; one for every 100 rows if not given. To draw a test set of
            another size from the same world, give `users` and `shops` in both calls.
        shops: The number of shops; one for every 500 rows if not given.
        ctr: The mean click rate of shown pairs.
        cvr: The mean conversion rate of shown pairs.
        blocked_share: The share of pairs that are blocked, from 0 to 0.5.
        beyond_radius: What distance does to conversions past 10 km.
        price_cliff: Whether a delivery surcharge cuts the odds of an order to a third at 10 km. No
            smoothness assumption can foresee that.
        distance_effect: Whether the logit of an order falls along a straight line, falls fast and levels off, or
            rises up to 4 km, from where people no longer walk, and then falls.
        skewed: Whether the budget and the price get long tails, and distance one past 10 km. They keep their order,
            and the true rates stay the same.
        leak: The share of blocked pairs that are shown all the same.
        outcomes: Whether to add the labels `saved` and `reviewed`, and an order's `basket`, which has a heavy tail.
            Their truths are `true_cvr_saved`, `true_cvr_reviewed` and `true_value`.
        mean_delay_days: If above 0, orders take this long on average, and have their time in `ordered_at`. Those
            that would come after the two weeks are missing from `ordered`.
        delay_by_price: The mean delay is proportional to the price to this power.

    Returns:
        The features in `COLUMNS`, the coordinates, the labels `clicked` and `ordered`, `shown`, and
        the truth that no model may see: `blocked`, `true_ctr` and `true_cvr`.
    """
    if rows < 1 or not (0 < ctr < 1 and 0 < cvr < 1 and 0 <= blocked_share <= 0.5):
        raise InputError("simulate needs rows >= 1, ctr and cvr between 0 and 1, and blocked_share up to 0.5.")
    if beyond_radius not in (slopes := {"continues": 1.0, "flattens": 0.0, "reverses": -1.0}):
        raise InputError(f"beyond_radius must be one of {', '.join(slopes)}, got {beyond_radius!r}.")
    if distance_effect not in _DISTANCE_EFFECTS or not 0 <= leak <= 1:
        raise InputError(
            f"simulate needs a leak from 0 to 1, and a distance_effect among {', '.join(_DISTANCE_EFFECTS)}."
        )
    world = _World(users or max(rows // 100, 20), shops or max(rows // 500, 20), blocked_share, seed)
    world.slope_beyond, world.cliff = slopes[beyond_radius], np.log(3) * price_cliff
    world.distance_effect = distance_effect

    # The intercepts come from a sample of their own, so that every sample shares them.
    reference = world.draw(50_000, np.random.default_rng([seed, 1])).query("not blocked")
    random = np.random.default_rng([seed, 2, sample])
    log = world.draw(rows, random)
    for name, rate in (("true_ctr", ctr), ("true_cvr", cvr)):
        log[name] = expit(log[name] + _intercept(reference[name].to_numpy(), rate))
    leaks = np.random.default_rng([seed, 3, sample]).random(rows) < leak
    log["shown"] = (~log["blocked"] | leaks).astype(np.int8)
    log["clicked"] = log["shown"] * (random.random(rows) < log["true_ctr"])
    log["ordered"] = log["clicked"] * (random.random(rows) < log["true_cvr"])
    if outcomes:
        _add_outcomes(log, world, np.random.default_rng([seed, 4, sample]))
    if mean_delay_days:
        stretch = log["price"] ** delay_by_price / (reference["price"] ** delay_by_price).mean()
        arrival = log["ts"] + np.random.default_rng([seed, 5, sample]).exponential(mean_delay_days * _DAY * stretch)
        log["ordered"] *= arrival < _START + 14 * _DAY
        log["ordered_at"] = np.floor(arrival).where(log["ordered"] == 1)
    if skewed:
        log["distance_km"] += np.square(np.maximum(log["distance_km"] - RADIUS_KM, 0))
        log[["price", "budget"]] = 20 * (log[["price", "budget"]] / 20) ** 4
    return log


def _add_outcomes(log: pd.DataFrame, world: _World, random: np.random.Generator) -> None:
    """People save what is dear and well rated, and review what they like. Both go with clicks, and so does a basket."""
    user, shop, rating = log["user_id"], log["shop_id"], log["rating"] - 4.2
    logits = {
        "saved": -1.7
        + 0.5 * np.log(log["price"] / log["budget"])
        + rating
        + world.curiosity[user]
        + world.appeal[shop],
        "reviewed": -2.8 - 0.06 * log["distance_km"] + 1.5 * world.appetite[user] + world.quality[shop],
    }
    for name, logit in logits.items():
        log[f"true_cvr_{name}"] = expit(logit)
        log[name] = log["clicked"] * (random.random(len(log)) < expit(logit))
    log["true_value"] = log["price"] ** 0.7 * log["budget"] ** 0.4 * np.where(log["segment"] == "family", 1.5, 1)
    noise = random.lognormal(-(0.8**2) / 2, 0.8, len(log))
    log["basket"] = (log["true_value"] * noise).round(2).where(log["ordered"] == 1)


def _intercept(logits: np.ndarray, rate: float) -> float:
    return float(brentq(lambda shift: expit(logits + shift).mean() - rate, -30, 30))


class _World:
    slope_beyond = 1.0
    cliff = 0.0
    distance_effect = "straight"

    def __init__(self, users: int, shops: int, blocked_share: float, seed: int) -> None:
        random = np.random.default_rng([seed, 0])
        self._blocks = blocked_share > 0
        share = blocked_share or 0.16
        # Distances between two Gaussian clouds follow a Rayleigh law, which fixes the city's size.
        policy = _POLICY_SHARE * share
        spread = RADIUS_KM / (2 * np.sqrt(-np.log((share - policy) / (1 - policy))))
        niche = np.sqrt(policy)  # the share of students, and of fine dining

        self.segment = random.choice(4, users, p=[niche, *[(1 - niche) / 3] * 3])
        self.home = random.normal(0, spread, (users, 2)).round(3)
        self.budget = (np.array([16, 26, 30, 22])[self.segment] * random.lognormal(0, 0.3, users)).round(1)
        self.appetite, self.curiosity = random.normal(0, 0.4, (2, users))
        self.activity = random.dirichlet(np.full(users, 3.0))

        self.tier = random.choice(3, shops, p=[(1 - niche) / 2, (1 - niche) / 2, niche])
        self.cuisine = random.integers(len(_CUISINES), size=shops)
        self.address = random.normal(0, spread, (shops, 2)).round(3)
        self.price = (np.array([12, 22, 45])[self.tier] * random.lognormal(0, 0.25, shops)).round(1)
        self.rating = random.normal(4.1 + 0.1 * self.tier, 0.35).clip(2.5, 5).round(1)
        self.quality, self.appeal = random.normal(0, 0.3, (2, shops))
        self.popularity = random.dirichlet(np.full(shops, 3.0))
        self.taste = random.normal(0, 0.35, (len(_SEGMENTS), len(_CUISINES)))

    def draw(self, rows: int, random: np.random.Generator) -> pd.DataFrame:
        """Rows whose `true_ctr` and `true_cvr` are still logits with no intercept."""
        user = random.choice(len(self.activity), rows, p=self.activity)
        shop = random.choice(len(self.popularity), rows, p=self.popularity)
        ts = np.sort(random.integers(_START, _START + 14 * _DAY, rows))
        position = random.integers(1, 11, rows)
        distance = np.linalg.norm(self.home[user] - self.address[shop], axis=1).round(3)
        too_far = distance > RADIUS_KM
        against_policy = (self.segment[user] == 0) & (self.tier[shop] == 2)

        mealtime = np.isin(ts // 3600 % 24, (11, 12, 13, 18, 19, 20))
        splurge = np.log(self.price[shop] / self.budget[user])
        liking = self.taste[self.segment[user], self.cuisine[shop]] + self.appetite[user] + self.quality[shop]
        rating = self.rating[shop] - 4.2
        click = -0.15 * distance - 0.4 * splurge + 0.8 * rating + 0.7 * liking + 0.2 * mealtime
        click += self.curiosity[user] + self.appeal[shop] - 0.5 * np.log(position)
        felt_distance = np.minimum(distance, RADIUS_KM) + self.slope_beyond * np.maximum(distance - RADIUS_KM, 0)
        order = (
            _DISTANCE_EFFECTS[self.distance_effect](felt_distance)
            - 0.6 * splurge
            + 0.9 * rating
            + liking
            + 0.4 * mealtime
        )
        return pd.DataFrame(
            {
                "ts": ts,
                "user_id": user,
                "shop_id": shop,
                "segment": _SEGMENTS[self.segment[user]],
                "budget": self.budget[user],
                "user_x": self.home[user, 0],
                "user_y": self.home[user, 1],
                "cuisine": _CUISINES[self.cuisine[shop]],
                "tier": _TIERS[self.tier[shop]],
                "price": self.price[shop],
                "rating": self.rating[shop],
                "shop_x": self.address[shop, 0],
                "shop_y": self.address[shop, 1],
                "distance_km": distance,
                "position": position,
                "blocked": (too_far | against_policy) & self._blocks,
                "true_ctr": click,
                "true_cvr": order - self.cliff * too_far,
            }
        )
