"""tensorboard:// against TensorBoard's own reader."""

import pytest
from harness import train
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.util import tensor_util
from watching import OFTEN, forget_checkpoints_after, samples_in, select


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


def test_steps_that_are_replayed_replace_their_points(clicks, tmp_path):
    out, board = tmp_path / "run", tmp_path / "board"
    flags = ["--model", "lr", "--batch", 200, "--epochs", 1, "--eval-every", 10]
    flags += ["--keep-checkpoints", 100, "--metrics", f"tensorboard://{board}", *OFTEN]
    train(clicks, out, *flags, "--max-steps", 60)
    forget_checkpoints_after(out, 20)
    with open(next(board.iterdir()), "ab") as events:  # A kill may cut a record short.
        events.write(b"\x40\0\0")
    assert train(clicks, out, *flags)["resumed_from_step"] == 20
    assert [step for step, _ in read_curve(board, "auc/valid")] == list(range(10, 91, 10))
    assert read_curve(board, "logloss/train") == written_curve(out, "logloss", "train")
