"""Muster trains click and recommendation models, and offers its runtime to your own programs."""

from ._bridge import Bridge
from ._commands import evaluate, inspect, train
from ._errors import (
    BusyError,
    DamagedError,
    Error,
    FailedError,
    InvalidError,
    IoError,
    LostError,
    NoMemoryError,
    StoppedError,
    TimedOutError,
)
from ._export import export
from ._farm import Batch, Farm, Job, Result
from ._library import VERSION
from ._metrics import Metrics
from ._model import Explanation, Model
from ._run import Run, join
from ._table import Table

__version__ = VERSION

__all__ = [
    "Batch",
    "Bridge",
    "BusyError",
    "DamagedError",
    "Error",
    "Explanation",
    "FailedError",
    "Farm",
    "InvalidError",
    "IoError",
    "Job",
    "LostError",
    "Metrics",
    "Model",
    "NoMemoryError",
    "Result",
    "Run",
    "StoppedError",
    "Table",
    "TimedOutError",
    "evaluate",
    "export",
    "inspect",
    "join",
    "train",
]
