"""A search of tuning format 1 goes on, over kept rows of segments format 1. Run this file with a
new directory when either version rises, and never change what it has stored.

The run was killed with three trials done. `winner.json` has what an undisturbed search gave."""

import json
import os
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import build_shim, predict, run, train
from test_checkpoint_2 import anonymous

HERE = Path(__file__).parent
DATA = HERE / "format-1" / "clicks.csv"
FLAGS = "--multi tags --ignore id --model fm --tune 5 --epochs 2 --cache on --threads 1"
FLAGS += " --kernel portable"


def test_a_search_goes_on_to_the_same_winner(tmp_path):
    with tarfile.open(HERE / "tuning-1" / "run.tar.xz") as archive:
        archive.extractall(out := tmp_path / "run")
    winner = json.loads((HERE / "tuning-1" / "winner.json").read_text())
    done = run("train", DATA, "--label", "label", "--out", out, *FLAGS.split(), "--json")
    assert "warning" not in done.stderr
    assert json.loads(done.stdout)["best_flags"] == winner["flags"]
    assert predict(out, DATA) == pytest.approx(winner["scores"], rel=1e-4)


def store(directory, place):
    flags = train(DATA, place / "whole", *FLAGS.split())["best_flags"]
    out = place.resolve() / "run"
    faults = {"DIRECTORY": out / "tuning.json", "CALL": "rename", "FIRST": 4, "LAST": 4}
    killing = {f"FAULT_{name}": str(value) for name, value in (faults | {"SIGNAL": 9}).items()}
    environment = os.environ | killing | {"LD_PRELOAD": str(build_shim(place))}
    words = ["train", DATA.name, "--label", "label", "--out", out, *FLAGS.split()]
    run(*words, env=environment, cwd=DATA.parent, code=-signal.SIGKILL)
    directory.mkdir()
    with tarfile.open(directory / "run.tar.xz", "w:xz") as archive:
        for name in ("tuning.json", "segments"):
            archive.add(out / name, name, filter=anonymous)
    winner = {"flags": flags, "scores": predict(place / "whole", DATA)}
    (directory / "winner.json").write_text(json.dumps(winner) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Path(sys.argv[1]), Path(scratch))
