"""The keywords of `td.fit` as types, so that editors complete them. A test keeps them equal to the config's keys."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from tfrec_debias.config.data import DataConfig, Join
from tfrec_debias.config.features import FeaturesConfig
from tfrec_debias.config.model import BackboneConfig, EvaluationConfig, TrainingConfig
from tfrec_debias.config.options import MethodConfig

if TYPE_CHECKING:
    from pandas import DataFrame
else:
    DataFrame = Any  # reading a config must not import pandas

Table = DataFrame | str | PathLike[str]
LearningRate = float | Callable[[Any], Any] | Mapping[str, Any]
Names = str | Sequence[str]


class Roles(TypedDict, total=False):
    """The keys of `data` that say what a table's columns mean for an evaluation."""

    click: str | None
    conversion: Names | None
    user: str | None
    item: str | None
    shown: str | None
    weight: str | None
    propensity: str | None
    blocked: str | None


class Settings(Roles, total=False):
    """Every section of the config, and every key of `data`, `features`, `training` and `evaluation`."""

    data: Mapping[str, Any] | DataConfig
    features: Mapping[str, Any] | FeaturesConfig
    training: Mapping[str, Any] | TrainingConfig
    evaluation: Mapping[str, Any] | EvaluationConfig
    method: str | Mapping[str, Any] | MethodConfig
    backbone: str | Mapping[str, Any] | BackboneConfig | Callable[[], Any]

    train: Table
    validation: Table | None
    validation_share: float
    unbiased_validation: Table | None
    test: Table | None
    join: Sequence[Mapping[str, Any] | Join]
    derive: Mapping[str, str]
    time: str | None
    time_zone: str
    time_format: str | None
    decimal: Literal[".", ","]
    encoding: str
    columns: Sequence[str] | None
    delimiter: str | None
    na_is_missing: bool
    value: str | None
    conversion_time: str | None
    conversion_window: str | None
    weight_is_count: bool | None
    copies: Literal["keep", "drop"] | None
    explored: str | None
    explore_probability: str | None
    candidates: Table | None
    candidate_rate: float
    max_candidates: int | None
    pair_within: str | None
    before_launch: Literal["keep", "drop"] | None
    hide: str | None

    categorical: Names
    numeric: Names
    multi_valued: Names
    sequence: Mapping[str, str]
    vector: Names
    crosses: Sequence[Sequence[str]]
    screened_crosses: int
    screening_min_rows: int
    rates: Sequence[Names]
    rate_smoothing: tuple[float, float]
    user_crosses: bool | None
    calendar: Names
    cyclic: bool
    propensity_only: Names
    monotone: Mapping[str, Literal[-1, 1]]
    known_in_advance: Names
    hashed: Mapping[str, int]
    min_count: int
    max_vocabulary: int
    max_list_length: int | None
    vector_components: int
    padding: Mapping[str, str | int] | None

    seed: int
    batch_size: int | None
    optimizer: Literal["adagrad_adam", "adamw"]
    clip_norm: float | None
    learning_rate: LearningRate | None
    embedding_learning_rate: LearningRate | None
    weight_decay: float | None
    max_epochs: int
    patience: int
    propensity_model: Literal["backbone", "logistic"]
    propensity_floor: float
    unclicked_per_click: float | None
    exposure: Mapping[str, Any] | None
    xla: bool
    bfloat16: bool
    calibrate: bool
    refit: bool
    distribute: Literal["auto", "single", "mirrored"]
    checkpoint_seconds: float

    k: int
    users_without_positives: Literal["drop", "keep"]
    lift_percents: Sequence[float]
    randomised: bool | None
