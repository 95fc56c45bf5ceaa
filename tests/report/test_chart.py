import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import pytest

from tfrec_debias.evaluation.report import render_run
from tfrec_debias.evaluation.report.chart import format_ticks, new_axes, report_style, to_svg
from tfrec_debias.evaluation.report.figures import figures


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def curves(metrics, stages):
    """The texts of the learning curves' chart, for these log losses by stage."""
    epochs = {stage: [{"log_loss": loss, "auc": None} for loss in losses] for stage, losses in stages.items()}
    return texts(figures(metrics | {"epochs": dict.fromkeys(stages, 1), "curves": epochs})["log_loss"]["svg"])


@pytest.mark.parametrize(
    ("values", "scale", "labels"),
    [
        ([0, 0.2], "linear", "0% 5% 10% 15% 20%"),
        ([0.015, 0.3], "log", "2% 5% 10% 20%"),
        ([0.21, 0.45], "log", "25% 30% 35% 40% 45%"),
        ([1e-4, 0.5], "log", "0.01% 0.1% 1% 10%"),
    ],
)
def test_ticks_are_round(values, scale, labels):
    with report_style():
        axes = new_axes("x", "y")
        axes.plot(values, [0, 1], label="line")
        if scale == "log":
            axes.set_xscale(scale)
        format_ticks(axes.xaxis, percent=True)
        assert " ".join(text for text in texts(to_svg(axes, "")) if "%" in text) == labels


def test_epochs_are_whole_and_close_losses_are_written_in_full(model):
    assert curves(model.metrics, {"ips": [0.3065]})[:2] == ["1", "Epoch"]
    assert " ".join(curves(model.metrics, {"ips": [0.3065, 0.3165]})) == (
        "1 2 Epoch 0.306 0.308 0.310 0.312 0.314 0.316 Log loss ips"
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stage", ["$a_$ and $b^$", "</svg><script>", "_mine", "转化率"])
def test_a_stage_is_named_as_plain_text(model, stage):
    assert stage in curves(model.metrics, {stage: [0.3, 0.2]})


def test_the_users_own_settings_neither_change_the_page_nor_are_changed(model):
    page = render_run(model.metrics)
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "savefig.bbox": "tight"}):
        assert render_run(model.metrics) == page
        assert matplotlib.rcParams["text.usetex"]


def test_matplotlib_is_imported_only_to_draw_and_pyplot_never(model):
    code = """
import json, sys
from tfrec_debias.evaluation.report import render_run
assert "matplotlib" not in sys.modules
render_run(json.load(open(sys.argv[1])))
assert not {"matplotlib.pyplot", "tensorflow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code, model.path / "metrics.json"], check=True)
