"""`muster train`, `predict`, `recommend`, `eval`, `inspect` and `export`, in this process."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from ._column_warnings import column_warnings
from ._data import Data, FilePath
from ._errors import InvalidError
from ._job import Job
from ._keywords import options_of
from ._model import Model, Trained, job_for, path_of
from ._options import (
    EvaluateOptions,
    ExportOptions,
    Listener,
    PredictFileOptions,
    PredictOptions,
    RecommendOptions,
    TrainOptions,
)
from ._recommendations import Recommendations, Users, is_file_name
from ._signatures import with_options
from ._spelling import flags_as_keywords


def _add_tables(job: Job, **tables: Data | None) -> None:
    for keyword, table in tables.items():
        if table is not None:
            job.add_data(table, keyword.encode())


@with_options("train")
def train(
    data: Data,
    *,
    out: FilePath,
    label: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    valid: Data | None = None,
    users: Data | None = None,
    items: Data | None = None,
    progress: bool | None = None,
    on_event: Listener | None = None,
    **options: Unpack[TrainOptions],
) -> dict[str, Any]:
    """Trains a model in the directory `out`, or resumes that run, and gives what `--json` prints.
    With `tune=`, that also has `best_options`: the winner's flags as keywords.

    `data` and `valid` are paths, tables, or lists of those. `users` and `items` are side tables,
    each a path or a table. The other keywords are the command's flags, as in `model="fm",
    hidden=[64, 32], no_shuffle=True, positives={"rating": [4, 5]}`. Ctrl-C saves a checkpoint
    before it raises.

    With `follow=True`, `data` is a directory, and the call goes on until it is stopped. `on_event`
    gets a "file" event for each file that is learned, and "set_aside" for each that is not."""
    with contextlib.ExitStack() as held, Job("train") as job:
        if (parent := options.get("init_from")) is not None:
            options["init_from"] = held.enter_context(path_of(parent))
        job.set_options({"out": out, "label": label, "target": target, **options})
        parts = job.add_data(data)
        job.warnings += column_warnings(parts, job.given)
        _add_tables(job, valid=valid, users=users, items=items)
        result = job.run(on_event, progress)
    if "best_flags" in result:
        result["best_options"] = flags_as_keywords(result["best_flags"], options_of("train"))
    return result


@overload
def predict(
    run: Trained,
    data: Data,
    *,
    out: None = None,
    progress: bool | None = None,
    on_event: Listener | None = None,
    **options: Unpack[PredictOptions],
) -> NDArray[np.float32]: ...


@overload
def predict(
    run: Trained,
    data: Data,
    *,
    out: FilePath,
    progress: bool | None = None,
    on_event: Listener | None = None,
    **options: Unpack[PredictFileOptions],
) -> dict[str, Any]: ...


@with_options("predict")
def predict(
    run: Trained,
    data: Data,
    *,
    out: FilePath | None = None,
    progress: bool | None = None,
    on_event: Listener | None = None,
    **options: Unpack[PredictFileOptions],
) -> NDArray[np.float32] | dict[str, Any]:
    """Gives the array of Model.predict(). A path is read at each call, so open a Model to score
    often.

    With `out`, it writes CSV there as the command does, and gives what `--json` prints. Only that
    takes `keep`, `explain`, and the link to another party."""
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    if out is None and not given.keys() & {"listen", "connect"}:
        if needing := sorted(given.keys() & {"keep", "explain"}):
            raise InvalidError(f"{needing[0]}= needs out=, since it adds columns to that file")
        with Model(run) as model:
            return model.predict(data, progress=progress, on_event=on_event, **given)
    with path_of(run) as path, job_for("predict", path) as job:
        job.set_options({"out": out, **options})
        job.add_data(data)
        return job.run(on_event, progress)


@with_options("recommend")
def recommend(
    run: Trained,
    users: Users | None = None,
    *,
    history: Iterable[object] | None = None,
    progress: bool | None = None,
    on_event: Listener | None = None,
    **options: Unpack[RecommendOptions],
) -> Recommendations:
    """As Model.recommend(), but `users` may also be the name of a file, such as "users.csv". A
    path as `run` is read at each call, so open a Model to recommend often."""
    users = Path(users) if is_file_name(users) else users
    with Model(run) as model:
        return model.recommend(
            users, history=history, progress=progress, on_event=on_event, **options
        )


@with_options("eval")
def evaluate(
    run: Trained,
    data: Data,
    *,
    progress: bool | None = None,
    on_event: Listener | None = None,
    **options: Unpack[EvaluateOptions],
) -> dict[str, Any]:
    """Gives the measures of a model on labelled data, as `muster eval --json` does: `auc` and
    others for a label, `rmse` and others for a target, those under `heads` for several, and
    `recall` and `ndcg` for a two-tower model."""
    with job_for("eval", run) as job:
        job.set_options(options)
        job.add_data(data)
        return job.run(on_event, progress)


def inspect(run: Trained) -> dict[str, Any]:
    """Gives the outputs, columns, settings, validation figures and size of a model."""
    with job_for("inspect", run) as job:
        return job.run(None)


@with_options("export")
def export(
    run: Trained,
    data: Data | None = None,
    *,
    onnx: FilePath | None = None,
    embeddings: FilePath | None = None,
    safetensors: FilePath | None = None,
    users: Data | None = None,
    items: Data | None = None,
    progress: bool | None = None,
    on_event: Listener | None = None,
    **options: Unpack[ExportOptions],
) -> dict[str, Any]:
    """Writes a model as an ONNX graph to `onnx`, or its embeddings as CSV to `embeddings`.

    A model keeps only the hashes of its ids, so `data`, `users` and `items` should be what it was
    trained on. Gives what `--json` prints, in which `found_share` is the share of the model's ids
    that they had. A two-tower model keeps its ids, and needs no `data`.

    `safetensors` gets the model as one file, with any deltas applied, and needs no `data`."""
    outputs = {"onnx": onnx, "embeddings": embeddings, "safetensors": safetensors}
    with contextlib.ExitStack() as stack:
        if safetensors is not None:  # It needs more than a Model keeps in memory.
            run = stack.enter_context(path_of(run, must_last=True))
        job = stack.enter_context(job_for("export", run))
        job.set_options({**outputs, **options})
        if data is not None:
            job.add_data(data)
        _add_tables(job, users=users, items=items)
        return job.run(on_event, progress)
