"""Models of format 4, which are deltas, still give their scores. Run this file with a new directory
when that format's version rises, and never change what it has stored.

Only a model of several megabytes gets deltas. This one is mostly zeros, and is compressed."""

import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from following import wait_for_files
from harness import Started, command, predict, result, write_csv
from test_checkpoint_2 import anonymous
from wide_ids import IDS, land_users, rows_of, words_for

STORED = Path(__file__).parent / "model-4" / "run.tar.xz"
# With these rates and one column, an id's first step takes its embedding to zero.
RATES = "--init-scale 1e-9 --learning-rate 0.5 --l2 2 --accumulator 1 --expire-after 3"


def test_the_deltas_give_their_scores_and_can_be_trained_on(tmp_path):
    with tarfile.open(STORED) as archive:
        archive.extractall(tmp_path)
    rows, found = tmp_path / "rows.csv", result("inspect", tmp_path)
    assert (found["deltas"], found["ids"]) == (2, IDS - 10 + 3)
    assert predict(tmp_path, rows) == pytest.approx(np.loadtxt(tmp_path / "scores.txt"), rel=1e-5)
    flags = ["--init-from", tmp_path, "--epochs", 1, "--out", tmp_path / "next"]
    assert result("train", rows, *flags)["ids"] > found["ids"]


def store(directory, place):
    files = [range(IDS), range(IDS - 10), [1, 2, 3, IDS], [3, IDS + 1, IDS + 2]]
    for number, users in enumerate(files, 1):
        land_users(place / "in", number, users)
    out = place / "run"
    with Started(command(*words_for(place / "in", out, *RATES.split())), place / "log") as process:
        wait_for_files(process, out, len(files))
        process.kill()
    rows = write_csv(out / "rows.csv", rows_of([*range(8), *range(IDS - 12, IDS + 4)]))
    np.savetxt(out / "scores.txt", predict(out, rows), "%.9g")
    directory.mkdir()
    with tarfile.open(directory / STORED.name, "w:xz") as archive:
        for name in ("model.layers", "model.safetensors", "rows.csv", "scores.txt"):
            archive.add(out / name, name, filter=anonymous)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]), Path(scratch))
