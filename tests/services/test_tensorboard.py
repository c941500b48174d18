"""tensorboard:// against TensorBoard's own reader."""

import shutil

import pytest
from endless import Run
from harness import train, wait_until
from runs import newest_step
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.util import tensor_util
from watching import OFTEN, samples_in, select


def read_curve(directory, name):
    """As its server does, with no limit on the points that it keeps."""
    reader = plugin_event_accumulator.EventAccumulator(
        str(directory), {"tensors": 0}, {"scalars": 0}
    )
    reader.Reload()
    events = reader.Tensors(name) if name in reader.Tags()["tensors"] else []
    return [(it.step, float(tensor_util.make_ndarray(it.tensor_proto))) for it in events]


def written_curve(out, name, split):
    found = select(samples_in(out), name, split=split)
    return [(it["step"], pytest.approx(it["value"], rel=1e-6)) for it in found]


def test_the_curves_are_those_of_the_run_and_a_fresh_run_replaces_them(clicks, tmp_path):
    out, board = tmp_path / "run", tmp_path / "boards" / "a b"
    for flags in (["--epochs", 4], ["--epochs", 2, "--seed", 2, "--fresh"]):
        train(clicks, out, "--model", "lr", "--metrics", f"tensorboard://{board}", *flags)
        assert len(read_curve(board, "auc/valid")) == flags[1]
        assert read_curve(board, "auc/valid") == written_curve(out, "auc", "valid")
        assert read_curve(board, "logloss/train") == written_curve(out, "logloss", "train")
        assert read_curve(board, "phase_seconds/compute/p99")


def test_a_kill_and_a_resume_leave_no_step_twice(clicks, tmp_path, start):
    endless, board = Run(clicks, tmp_path), tmp_path / "board"
    flags = ["--metrics", f"tensorboard://{board}", *OFTEN]
    killed = start(*endless.words(*flags, "--keep-checkpoints", 1000))
    wait_until(lambda: newest_step(endless.out) >= 200, "two checkpoints")
    wait_until(lambda: [it for it in read_curve(board, "step") if it[0] > 200], "later points")
    killed.kill()
    killed.wait()
    for saved in (endless.out / "checkpoints").glob("step-*"):  # So that many steps are replayed.
        if int(saved.name[5:]) > 100:
            shutil.rmtree(saved)
    last = read_curve(board, "step")[-1][0] + 50
    start(*endless.words(*flags, "--max-steps", last)).finish()
    curve = read_curve(board, "logloss/train")
    steps = [step for step, _ in curve]
    assert steps == sorted(set(steps))
    assert steps[0] <= 100
    assert steps[-1] == last
    assert curve == written_curve(endless.out, "logloss", "train")
