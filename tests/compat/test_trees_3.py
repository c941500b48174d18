"""Trees of format 3 keep their scores, and a run of them that was left goes on.

Everything in trees-3/ is from loans.csv with FLAGS. `run` has the checkpoint of 2 trees, and
model.safetensors has 6. model.scores is what `predict` then gave.
"""

import shutil
from pathlib import Path

import pytest
from harness import predict, train

HERE = Path(__file__).parent / "trees-3"
FLAGS = ["--model", "trees", "--multi", "tags", "--depth", 3, "--holdout", 0]


def old_scores():
    return [float(line) for line in (HERE / "model.scores").read_text().split()[1:]]


def test_a_model_gives_its_scores():
    assert predict(HERE / "model.safetensors", HERE / "loans.csv") == old_scores()


def test_a_run_goes_on_from_its_checkpoint(tmp_path):
    out = shutil.copytree(HERE / "run", tmp_path / "run")
    assert train(HERE / "loans.csv", out, *FLAGS, "--trees", 6)["resumed_from_step"] == 2
    assert predict(out, HERE / "loans.csv") == pytest.approx(old_scores(), abs=1e-6)
