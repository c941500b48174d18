"""`muster export`, in this process."""

from typing import Any

from ._data import Data, FilePath
from ._job import Job, Listener, Option


def export(
    run: FilePath,
    data: Data,
    *,
    onnx: FilePath | None = None,
    embeddings: FilePath | None = None,
    users: Data | None = None,
    items: Data | None = None,
    on_event: Listener | None = None,
    **options: Option,
) -> dict[str, Any]:
    """Writes a run's model as an ONNX graph to `onnx`, or its embeddings as CSV to `embeddings`.

    A model keeps only the hashes of its ids, so `data`, `users` and `items` should be what it was
    trained on. Gives what `--json` prints, in which `found_share` is the share of the model's ids
    that they had. The other keywords are the command's flags, as in `escape_formulas=True`."""
    with Job("export") as job:
        job.set_options({"onnx": onnx, "embeddings": embeddings, **options})
        job.add_path(run)
        job.add_data(data)
        for option, table in ((b"users", users), (b"items", items)):
            if table is not None:
                job.add_data(table, option)
        return job.run(on_event)
