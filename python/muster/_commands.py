"""`muster train`, `muster eval` and `muster inspect`, in this process."""

from collections.abc import Sequence
from typing import Any

from ._column_warnings import column_warnings
from ._data import Data, FilePath
from ._job import Job, Listener, Option


def train(
    data: Data,
    *,
    out: FilePath,
    label: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    valid: Data | None = None,
    users: Data | None = None,
    items: Data | None = None,
    on_event: Listener | None = None,
    **options: Option,
) -> dict[str, Any]:
    """Trains a model in the directory `out`, or resumes that run, and gives what `--json` prints.

    `data` and `valid` are paths, tables, or lists of those. `users` and `items` are side tables,
    each a path or a table. The other keywords are the command's flags, as in `model="fm",
    hidden=[64, 32], no_shuffle=True, positives={"rating": [4, 5]}`. `on_event(kind, fields)` hears
    of progress, on any thread. Ctrl-C saves a checkpoint before it raises."""
    with Job("train") as job:
        job.set_options({"out": out, "label": label, "target": target, **options})
        parts = job.add_data(data)
        job.warnings += column_warnings(parts, job.given)
        for option, table in ((b"valid", valid), (b"users", users), (b"items", items)):
            if table is not None:
                job.add_data(table, option)
        return job.run(on_event)


def evaluate(
    run: FilePath, data: Data, *, on_event: Listener | None = None, **options: Option
) -> dict[str, Any]:
    """Gives the measures of a run's model on labelled data, as `muster eval --json` does: `auc` and
    others for a label, `rmse` and others for a target, and those under `heads` for several."""
    with Job("eval") as job:
        job.set_options(options)
        job.add_path(run)
        job.add_data(data)
        return job.run(on_event)


def inspect(run: FilePath) -> dict[str, Any]:
    """Gives the outputs, columns, settings, validation figures and size of a run's model."""
    with Job("inspect") as job:
        job.add_path(run)
        return job.run(None)
