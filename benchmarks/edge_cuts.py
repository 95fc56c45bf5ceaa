"""The tables and the cuts of edges.py.

In each table, text columns are categorical, float columns are numeric, and `label` is 0 or 1.

hotels   Cancelled bookings. Antonio, de Almeida and Nunes, Data in Brief 22, 2019. CC BY 4.0.
flights  Flights over 15 minutes late. nycflights13 (Wickham), with its weather. CC0.
census   High incomes. Census-Income (KDD), UCI 117. CC BY 4.0, as third parties quote UCI.
loans    Applications after an offer. Karlan and Zinman, AER 2008. CC BY 4.0, American Economic Association.
videos   Long views after a click. KuaiRand-Pure (Gao et al., CIKM 2022). CC BY-SA 4.0.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

BANDS = 3


@dataclass(frozen=True)
class Cut:
    """Blocks the rows that lie `above` or `below` a value of `number`, and that are in a `category`."""

    table: str
    number: str | None = None
    above: float | None = None
    below: float | None = None
    category: tuple[str, str] | None = None  # a column and its value

    def __str__(self) -> str:
        terms = ["{} = '{}'".format(*self.category)] if self.category else []
        if self.number:
            terms.append(f"{self.number} > {self.above}" if self.below is None else f"{self.number} < {self.below}")
        return f"{self.table}: {' AND '.join(terms)}"

    def depth(self, rows: pd.DataFrame) -> np.ndarray:
        """How far past the threshold each row lies, in the number's unit. A missing number gives NaN."""
        values = rows[self.number].to_numpy(float)
        return values - self.above if self.below is None else self.below - values

    def blocks(self, rows: pd.DataFrame) -> np.ndarray:
        blocked = self.depth(rows) > 0 if self.number else np.ones(len(rows), bool)
        if self.category:
            column, value = self.category
            blocked &= (rows[column] == value).to_numpy(bool, na_value=False)
        return blocked

    def bands(self, blocked: pd.DataFrame) -> np.ndarray:
        """Thirds by depth, numbered from the edge. Equal values share a band, and a category alone is one band."""
        if not self.number:
            return np.zeros(len(blocked), int)
        depth = self.depth(blocked)
        return np.searchsorted(np.quantile(depth, np.arange(1, BANDS) / BANDS), depth)


DEVELOPMENT = [
    Cut("hotels", "lead_time", below=7),
    Cut("hotels", "adr", below=65),
    Cut("hotels", "stays_in_week_nights", above=4),
    Cut("hotels", "adr", below=95, category=("hotel", "City Hotel")),
    Cut("hotels", category=("arrival_date_month", "August")),
    Cut("flights", "hour", below=8.5),
    Cut("flights", "distance", below=430),
    Cut("flights", "temp", above=75),
    Cut("flights", "wind_speed", above=15),
    Cut("flights", "hour", below=12, category=("origin", "EWR")),
    Cut("flights", category=("carrier", "B6")),
    Cut("census", "weeks_worked", below=40),
    Cut("census", "employer_size", above=5),
    Cut("census", "dividends", above=100),
    Cut("census", "weeks_worked", above=48, category=("sex", "Female")),
    Cut("loans", "rate", below=5.5),
    Cut("loans", "dormancy", below=4),
    Cut("loans", "trcount", above=6),
    Cut("loans", "lastamount", above=1000, category=("female", "1")),
    Cut("videos", "register_days", below=440),
    Cut("videos", "fans_user_num", above=300),
    Cut("videos", category=("tag", "39")),
]

# These are for reporting only. Nothing may be chosen by them.
REPORT = [
    Cut("hotels", "lead_time", above=150),
    Cut("hotels", "adr", above=145),
    Cut("hotels", "lead_time", above=90, category=("market_segment", "Online TA")),
    Cut("flights", "hour", above=18.25),
    Cut("flights", "distance", above=1600),
    Cut("flights", "humid", above=79),
    Cut("census", "age", above=60),
    Cut("census", "age", below=28),
    Cut("loans", "rate", above=10),
    Cut("videos", "seconds", above=175),
    Cut("videos", "seconds", below=24),
]
CUTS = {"development": DEVELOPMENT, "report": REPORT}
