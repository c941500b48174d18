"""A program's checkpoint from an earlier release still resumes. Run this file with a new directory
when that format's version rises, and never change what it has stored."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import muster


def open_tables(run):
    rates = {"learning_rate": 0.1, "accumulator": 1, "init_scale": 0.5, "seed": 3}
    return [
        (run.table("sparse", dim=2, optimizer="adam", **rates), [[1, 2**63 - 1]]),
        (run.table("dense", length=4, optimizer="ftrl", **rates), []),
    ]


def take_step(run):
    """The values after it depend on the optimizers' states too."""
    for table, ids in open_tables(run):
        table.push(*ids, table.pull(*ids) - 1)
    return np.concatenate([table.pull(*ids).ravel() for table, ids in open_tables(run)])


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("program-*")), ids=lambda path: path.name
)
def test_tables_optimizers_and_state_go_on(stored, tmp_path):
    with muster.join(shutil.copytree(stored, tmp_path / "run")) as run:
        assert run.load() == (1, b"state")
        assert take_step(run) == pytest.approx(np.loadtxt(stored / "next.txt"), rel=1e-6)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    with muster.join(out) as run:
        take_step(run)
        run.save(1, b"state")
        expected = take_step(run)
    for path in out.iterdir():
        if path.name != "checkpoints":
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    np.savetxt(out / "next.txt", expected)
