"""Runs the examples in the docstrings of the entry points for scoring and evaluation."""

import doctest

import pandas as pd
import pytest

import tfrec_debias as td
from tfrec_debias.evaluation.report import render_run


@pytest.fixture(scope="module")
def url(model, serve, tmp_path_factory):
    base = tmp_path_factory.mktemp("examples") / "m"
    model.export(base)
    return serve(base).rest


@pytest.mark.parametrize("entry_point", [td.Client, td.abtest, td.assign, td.estimate, render_run])
def test_the_example_runs(entry_point, model, world, url):
    names = {"td": td, "pd": pd, "model": model, "table": world[1], "url": url}
    example = doctest.DocTestParser().get_doctest(entry_point.__doc__, names, entry_point.__name__, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed
