import runpy
from pathlib import Path

import pytest

from tfrec_debias import Config, InputError
from tfrec_debias.config import BACKBONES, DataConfig, EvaluationConfig, FeaturesConfig, TrainingConfig
from tfrec_debias.config.keywords import to_config
from tfrec_debias.config.methods import method_options

MINIMAL = "data: {train: logs/a.csv, click: c, conversion: y}\nfeatures: {numeric: [x]}\n"


@pytest.fixture
def load(tmp_path):
    def load(text=MINIMAL, *overrides):
        (tmp_path / "config.yaml").write_text(text)
        return Config.load(tmp_path / "config.yaml", overrides)

    return load


def test_relative_paths_start_at_the_config_file(load, tmp_path):
    config = load(MINIMAL, "data.join=[{table: ../users.csv, key: u}]")
    assert config.data.train == tmp_path / "logs/a.csv"
    assert config.data.join[0].table == tmp_path.parent / "users.csv"


def test_the_written_config_reads_back_equal(load):
    config = load(MINIMAL, "method.teacher=dr", "backbone.rank=null")
    assert load(config.to_yaml()) == config


def test_naming_another_method_drops_the_old_options(load):
    assert load(load().to_yaml(), "method.name=ips", "method.weight_power=0.5").method.weight_power == 0.5


@pytest.mark.parametrize(("old", "new"), [("extradebias-paper", "extradebias"), ("ips-v2", "akbips")])
def test_an_option_that_only_shares_its_name_is_not_carried_over(load, old, new):
    filled_in = load(MINIMAL, f"method={old}").to_yaml()
    assert load(filled_in, f"method.name={new}").method == load(MINIMAL, f"method={new}").method


def test_an_override_reaches_into_a_stack(load):
    stack = "method={name: stack, bases: [naive, catboost], meta: logistic}"
    method = load(MINIMAL, stack, "method.bases.1.memory_gb=2", "method.meta.depth=4").method
    assert (method.bases[0].name, method.bases[1].memory_gb, method.meta.name) == ("naive", 2, "logistic")


def test_naming_another_backbone_keeps_what_both_have(load):
    filled_in = load(MINIMAL, "features.categorical=[a, b]", "backbone.embedding_dim=4").to_yaml()
    assert dict(load(filled_in, "backbone.name=mf").backbone) == {
        "name": "mf", "embedding_dim": 4, "biases": True, "unit_norm": False
    }  # fmt: skip


def test_an_option_of_the_default_teacher_keeps_its_other_options(load):
    default, changed = load().method.teacher, load(MINIMAL, "method.teacher.members=2").method.teacher
    assert changed == default.model_copy(update={"members": 2})


@pytest.mark.parametrize(
    ("labels", "task", "method"),
    [
        ({"click": "c", "conversion": "y"}, "conversions", "extradebias"),
        ({"conversion": "y", "user": "u", "item": "i"}, "ratings", "extradebias"),
        ({"click": "c"}, "clicks", "naive"),
        ({"click": "c", "categorical": ["slot"], "exposure": {"of": "slot"}}, "clicks", "snips"),
        ({"click": "c", "candidates": "pairs.csv"}, "clicks", "extradebias"),
    ],
)
def test_the_labels_decide_the_task_and_the_method(labels, task, method):
    config = to_config("log.csv", {"numeric": ["x"], **labels})
    assert (config.data.target.task, config.method.name) == (task, method)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.clik=c", "data: unknown key 'clik'. Did you mean 'click'?"),
        ("trainig.seed=1", "Did you mean 'training'?"),
        ("method.name=ipss", "Did you mean 'ips'?"),
        ("method.teacher=extradebias", "cannot teach itself"),
        ("features.numeric=[x, y]", "'y' is both data.conversion and a feature"),
        ("features.categorical=[x]", "'x' is listed 2 times"),
        ("features.numeric=[]", "at least one feature"),
        ("features.crosses=[[a, b]]", "list it under `categorical`"),
        ("features.calendar=[hour]", "needs a time column"),
        ("data.click=null", "needs `user` and `item`"),
        ("data.time_zone=Mars/Olympus", "unknown time zone"),
        ("training.max_epochs=0", "training.max_epochs: Input should be greater than 0, got 0"),
        ("backbone=mf", "two or more categorical features"),
        ("backbone.name=dcn2", "Did you mean 'dcn'?"),
        ("test=new.csv", "Did you mean 'data.test'?"),
        ("seed", "section.key=value"),
    ],
)
def test_a_mistake_gets_one_message(load, override, message):
    with pytest.raises(InputError) as error:
        load(MINIMAL, override)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold"),
        ("data: [", "not valid YAML"),
        ('data:\n  blocked: "Unit price" > 3', "in single quotes"),
        (MINIMAL + "features: {}", "'features' appears twice"),
    ],
)
def test_a_broken_file_is_named(load, text, message):
    with pytest.raises(InputError, match=f"config.yaml.*{message}"):
        load(text)


def test_the_manual_lists_every_setting_as_the_models_have_it():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs/write_config.py"))
    manual = script["PAGE"].read_text()
    assert script["rewritten"](manual) == manual
    sections = [
        DataConfig,
        FeaturesConfig,
        TrainingConfig,
        EvaluationConfig,
        *BACKBONES.values(),
        *method_options().values(),
    ]
    assert [key for section in sections for key in section.model_fields if f"| `{key}` |" not in manual] == []


def test_the_default_method_follows_changed_labels():
    config = to_config("log.csv", {"click": "c", "numeric": ["x"]})
    assert to_config(config, {"conversion": "y"}).method.name == "extradebias"


def test_keywords_update_a_config(load):
    config = to_config(load(), {"seed": 3, "method": "ips", "test": "t.csv"})
    assert (config.training.seed, config.method.name, config.data.test) == (
        3,
        "ips",
        Path("t.csv").absolute(),
    )
    with pytest.raises(InputError, match="Did you mean 'numeric'"):
        to_config(load(), {"numerics": ["x"]})
