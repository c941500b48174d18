"""Checkpoints of format 2, which have deltas, still resume. Run this file with a new directory when
that format's version rises, and never change what it has stored.

Only a table of several megabytes gets deltas. These are mostly zeros, and are stored compressed."""

import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import predict, train, write_csv

import muster

STORED = Path(__file__).parent / "checkpoint-2" / "runs.tar.xz"
# Every default that shapes a model is spelled out, since a later release may have others.
# With these rates and one column, an id's first step takes its embedding to zero.
FLAGS = "--model fm --dim 256 --init-scale 1e-9 --optimizer adagrad --learning-rate 0.5 --l2 2"
FLAGS += " --dense-rate 0.001 --accumulator 1 --average 0 --batch 16 --slice 16 --holdout 0"
FLAGS += " --recipe 1 --seed 1 --min-count 1 --epochs 2 --keep-checkpoints 1"


def train_to(directory, steps, *flags):
    words = [*FLAGS.split(), "--max-steps", steps, *flags]
    return train(directory / "data.csv", directory / "trainer", *words)


def push(run, ids):
    """The values after it depend on the optimizer's state too."""
    table = run.table("rows", dim=256, optimizer="adam", learning_rate=0.1, init_scale=0)
    table.push(ids, table.pull(ids) - 1)
    return table.pull(ids)[:, 0]


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(STORED) as archive:
        archive.extractall(tmp_path)
    assert len(list(tmp_path.glob("*/checkpoints/*/delta-*"))) == 4
    return tmp_path


def test_a_trainers_run_goes_on(stored):
    assert train_to(stored, 150)["resumed_from_step"] == 142
    scores = predict(stored / "trainer", stored / "data.csv")
    assert scores == pytest.approx(np.loadtxt(stored / "scores.txt"), rel=1e-5)


def test_a_programs_tables_go_on(stored):
    with muster.join(stored / "program") as run:
        assert run.load() == (3, b"state")
        assert push(run, range(1610)) == pytest.approx(np.loadtxt(stored / "next.txt"), rel=1e-6)


def store(directory):
    directory.mkdir()
    rows = [[int(number % 3 == 0), f"u{number}"] for number in range(2240)]
    write_csv(directory / "data.csv", [["label", "user"], *rows])
    train_to(directory, 140)
    train_to(directory, 142, "--checkpoint-every", "1steps")
    with muster.join(directory / "program") as run:
        for step, ids in enumerate([range(1600), [5, 1601], [5, 9]], 1):
            push(run, ids)
            run.save(step, b"state")
        np.savetxt(directory / "next.txt", push(run, range(1610)), "%.9g")
    with tarfile.open(directory / STORED.name, "w:xz") as archive:
        for name in ("trainer", "program"):
            newest = max((directory / name / "checkpoints").iterdir())
            archive.add(newest, newest.relative_to(directory), filter=anonymous)
        train_to(directory, 150)
        scores = predict(directory / "trainer", directory / "data.csv")
        np.savetxt(directory / "scores.txt", scores, "%.9g")
        for name in ("data.csv", "scores.txt", "next.txt"):
            archive.add(directory / name, name, filter=anonymous)
            (directory / name).unlink()
    for name in ("trainer", "program"):
        shutil.rmtree(directory / name)


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
    return member


if __name__ == "__main__":
    store(Path(sys.argv[1]))
