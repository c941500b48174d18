"""`muster keygen` and `muster join`, in this process."""

from collections.abc import Sequence
from typing import Any, Unpack

from ._data import Data, FilePath
from ._job import Job
from ._options import JoinOptions, Listener
from ._signatures import with_options


def keygen(path: FilePath) -> None:
    """Writes a new key to `path`, for `key=` or `secret=`. A file that is there is refused."""
    with Job("keygen") as job:
        job.add_path(path)
        job.run(None)


@with_options("join")
def join_tables(
    data: Data,
    *,
    id: str | Sequence[str],
    out: FilePath,
    progress: bool | None = None,
    on_event: Listener | None = None,
    **options: Unpack[JoinOptions],
) -> dict[str, Any]:
    """Lines up this party's rows with the other's, as `muster join` does, and gives what `--json`
    prints. The directory `out` is then the data for train(), predict() and evaluate().

    `data` is a path, a table, or a list of those. It needs `role=`, `key=`, and `listen=` or
    `connect=`. An id of several columns is a list, and so are several rules for one column:
    `id=["mail", "month"], normalize={"mail": ["email", "sha256"]}`."""
    with Job("join") as job:
        job.set_options({"id": id, "out": out, **options})
        job.add_data(data)
        return job.run(on_event, progress)
