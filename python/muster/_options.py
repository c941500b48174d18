"""The keywords of each call, and their types. Each is a flag of the command, with underscores for
hyphens, and None leaves its default.

The library's table of options (src/options/option_table.c) says what they mean, and which ones a
call accepts. A new flag takes one line here, and tests/python/test_keywords.py says where."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from ._data import Data, FilePath

if TYPE_CHECKING:
    import numpy as np

    from ._model import Trained

# One column or several. An estimator takes a number for the column at that place in X.
Names: TypeAlias = str | int | Iterable[str | int]
Values: TypeAlias = str | float | Iterable[str | float]
Duration: TypeAlias = str | float | datetime.timedelta  # Such as "5m". A number is seconds.
Losses: TypeAlias = str | Iterable[str] | Mapping[str, str]
Listener: TypeAlias = Callable[[str, dict[str, Any]], object]


class _Computing(TypedDict, total=False):
    threads: int | None
    kernel: Literal["auto", "avx512", "avx2", "portable"] | None


class _Cells(_Computing, total=False):
    missing: Values | None
    skip_bad_rows: bool | None


class _Lists(TypedDict, total=False):
    list_separator: str | None


class _Files(_Cells, total=False):
    columns: Names | None
    separator: str | None
    quoting: Literal["rfc", "backslash", "none"] | None
    encoding: str | None
    decimal: Literal["point", "comma"] | None


class _Waiting(TypedDict, total=False):
    timeout: Duration | None
    start_timeout: Duration | None


class _Link(_Waiting, total=False):
    listen: str | None
    connect: str | None
    key: FilePath | None
    compress: bool | None


class _Coordinating(_Waiting, total=False):
    fresh: bool | None
    keep_checkpoints: int | None
    servers: int | None
    bind: str | None
    advertise: str | None
    max_restarts: int | None
    metrics: str | Iterable[str] | None
    metrics_every: Duration | None
    http: str | None


class LearningOptions(_Cells, _Lists, _Coordinating, total=False):
    """What train() and the estimators both take."""

    model: str | None
    tune: int | None
    epochs: int | None
    trees: int | None
    depth: int | None
    learning_rate: float | None
    dim: int | None
    hidden: int | str | Iterable[int] | None
    dropout: float | None
    l1: float | None
    l2: float | None
    batch: int | None
    slice: int | None
    seed: int | None
    min_count: int | None
    optimizer: Literal["adagrad", "ftrl"] | None
    dense_rate: float | None
    accumulator: float | None
    init_scale: float | None
    average: float | None
    numbers: Literal["bins", "smooth", "fine"] | None
    recipe: int | None

    categorical: Names | None
    numeric: Names | None
    multi: Names | None
    vector: Names | None
    features: Names | None
    add_features: Names | None
    ignore: Names | None
    user: str | int | None
    item: str | int | None
    time: str | int | None
    sequence: str | Iterable[str] | Mapping[str, str] | None

    max_steps: int | None
    patience: int | None
    holdout: float | None
    holdout_last: float | None
    eval_every: int | None
    no_shuffle: bool | None
    shuffle: Literal["rows", "runs"] | None
    init_from: Trained | None
    expire_after: int | None

    max_memory: str | int | None
    cache: Literal["auto", "on", "off"] | None
    verify_input: bool | None
    precision: Literal["fp32", "bf16"] | None
    checkpoint_every: str | datetime.timedelta | None
    workers: int | None
    gpu_workers: int | None
    gpu: bool | None
    gpu_table: Literal["host", "device"] | None
    wait_for: int | None
    mode: Literal["exact", "async"] | None
    sample_events: float | None
    event_columns: Names | None
    event_time: str | int | None


class TrainOptions(LearningOptions, _Files, _Link, total=False):
    """The keywords of train()."""

    weight: str | None
    positive: str | float | None
    positives: str | Iterable[str] | Mapping[str, Values] | None
    negative_rate: float | None
    loss: Losses | None
    follow: bool | None
    wait_for_marker: str | None
    secret: FilePath | None
    partner_depth: int | None
    pipeline: int | None
    label_epsilon: float | None
    no_own_model: bool | None


class EstimatorOptions(LearningOptions, total=False):
    """The parameters of every estimator."""

    users: Data | None
    items: Data | None
    out: FilePath | None
    random_state: int | np.random.RandomState | None
    progress: bool | None
    on_event: Listener | None


class ClassifierOptions(EstimatorOptions, total=False):
    """The parameters of a Classifier."""

    negative_rate: float | None


class RegressorOptions(EstimatorOptions, total=False):
    """The parameters of a Regressor."""

    loss: Losses | None


class RecommenderOptions(EstimatorOptions, total=False):
    """The parameters of a Recommender."""

    weight: str | int | None


class PredictOptions(_Files, _Lists, total=False):
    """The keywords of Model.predict() and Model.explain()."""


class PredictFileOptions(PredictOptions, _Link, total=False):
    """The keywords of predict() when it writes a file."""

    keep: Names | None
    escape_formulas: bool | None
    explain: int | None


class EvaluateOptions(_Files, _Lists, _Link, total=False):
    """The keywords of evaluate()."""

    by: str | None
    group: str | None
    importance: bool | None
    top: int | None
    include_seen: bool | None
    seed: int | None
    weight: str | None
    positive: str | float | None


class RecommendOptions(_Files, _Lists, total=False):
    """The keywords of recommend() and Model.recommend()."""

    top: int | None
    like: str | int | None
    include_seen: bool | None
    exact: bool | None
    gpu: bool | None
    out: FilePath | None
    escape_formulas: bool | None


class ExportOptions(_Files, _Lists, total=False):
    """The keywords of export()."""

    escape_formulas: bool | None


class ServeOptions(_Files, _Lists, total=False):
    """The keywords of serve()."""

    http: str | None
    name: str | None
    token_file: FilePath | None
    cert: FilePath | None
    cert_key: FilePath | None
    exact: bool | None
    listen: str | None
    connect: str | None
    key: FilePath | None
    rows: FilePath | Iterable[FilePath] | None
    id: str | Iterable[str] | None
    normalize: str | Iterable[str] | Mapping[str, str | Iterable[str]] | None
    duplicates: Literal["refuse", "first"] | None
    max_rate: float | None
    partner_timeout: Duration | None
    timeout: Duration | None


class JoinOptions(_Files, _Link, total=False):
    """The keywords of join_tables()."""

    role: Literal["leader", "follower"] | None
    normalize: str | Iterable[str] | Mapping[str, str | Iterable[str]] | None
    fresh: bool | None
    match: Literal["private", "plain"] | None
    blinded_set: FilePath | None
    duplicates: Literal["refuse", "first"] | None
    stats_by: Names | None
    time: str | None
    within: Duration | None
    keep_unjoined: bool | None
    negatives: float | None
    negative_fill: str | Iterable[str] | Mapping[str, str] | None
    seed: int | None
    max_memory: str | int | None
    metrics: str | Iterable[str] | None
    metrics_every: Duration | None
    sample_events: float | None
    event_columns: Names | None
    event_time: str | None
    http: str | None


class RunOptions(_Coordinating, _Computing, total=False):
    """The keywords of join()."""

    processes: int | None
    cpu_workers: int | None
    gpu_workers: int | None
    gpu: bool | None
    coordinator: str | None
    key: FilePath | None
