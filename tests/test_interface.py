"""What an editor, a notebook and `help` show."""

import doctest
import inspect
from typing import Unpack, get_type_hints

import numpy as np
import pytest
import tensorflow as tf

import tfrec_debias as td
from tfrec_debias._keras import keras
from tfrec_debias.config import BACKBONES
from tfrec_debias.config.loading import SECTION_OF
from tfrec_debias.config.settings import Settings

LOG = td.datasets.simulate(2_000, users=40, shops=20, ctr=0.4, cvr=0.3).query("shown == 1")
PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (td.backbones, td.extradebias, td.features, td.losses)
    for name in package.__all__
    if callable(getattr(package, name))
} | {name: getattr(td, name) for name in ("Config", "Model", "compare", "export", "fit", "load", "tune")}


def test_the_keywords_that_an_editor_completes_are_the_config_s():
    assert set(get_type_hints(Settings)) == {*SECTION_OF, *td.Config.model_fields}
    for function in (td.fit, td.compare, td.tune, td.features.encode):
        assert function.__annotations__["settings"] == Unpack[Settings]


@pytest.mark.parametrize("name", ["compare", "export", "fit", "load", "tune"])
def test_an_entry_point_has_a_signature(name):
    assert inspect.signature(getattr(td, name)).parameters


def test_dir_lists_the_api():
    assert dir(td) == sorted(td.__all__)
    assert all(getattr(td, name) for name in dir(td))
    assert {"IPSLoss", "ips"} <= set(dir(td.losses))


def test_every_public_name_has_a_docstring():
    assert [name for name, each in PUBLIC.items() if not each.__doc__] == []
    methods = {name: each for name, each in vars(td.Model).items() if inspect.isfunction(each) and name[0] != "_"}
    assert [name for name, each in methods.items() if not each.__doc__] == []


@pytest.mark.parametrize("name", [name for name, each in PUBLIC.items() if ">>>" in (each.__doc__ or "")])
def test_the_example_of_a_docstring_runs(name, tmp_path):
    names = {"np": np, "td": td, "tf": tf, "keras": keras, "log": LOG, "folder": tmp_path}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    try:
        assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed
    finally:
        BACKBONES.pop("pairs", None)
        td.backbones.NETWORKS.pop("pairs", None)


def test_a_notebook_shows_a_model_as_a_table_with_its_text_escaped(model, tmp_path):
    shown = td.load(model.save(tmp_path / "<b>run"))._repr_html_()
    assert "&lt;b&gt;run" in shown
    assert "<b>" not in shown
    assert f"AUC {model.metrics['validation']['cvr']['clicked']['auc']:.3f}" in shown
    assert "distance_km &gt;" in shown
