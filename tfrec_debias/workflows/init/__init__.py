"""Guesses a config from a sample of a log. What the data cannot settle becomes a question."""

from tfrec_debias.workflows.init.guessing import guess_config, write_config

__all__ = ["guess_config", "write_config"]
