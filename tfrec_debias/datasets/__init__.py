"""The simulator, and loaders for public data sets in their publishers' formats."""

from tfrec_debias.datasets.kuairand import load_kuairand
from tfrec_debias.datasets.simulator import simulate

__all__ = ["load_kuairand", "simulate"]
