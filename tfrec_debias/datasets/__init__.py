"""The simulator, and loaders for public data sets in their publishers' formats."""

from tfrec_debias.datasets.browsing import simulate_browsing
from tfrec_debias.datasets.histories import build_histories
from tfrec_debias.datasets.kuairand import load_kuairand
from tfrec_debias.datasets.ratings import Ratings, load_coat, load_kuairec, load_yahoo_r3
from tfrec_debias.datasets.simulator import simulate
from tfrec_debias.datasets.taobao import load_taobao

__all__ = [
    "Ratings",
    "build_histories",
    "load_coat",
    "load_kuairand",
    "load_kuairec",
    "load_taobao",
    "load_yahoo_r3",
    "simulate",
    "simulate_browsing",
]
