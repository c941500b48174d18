"""The model's bytes do not depend on how the work is spread, and async mode loses no batch."""

import os
import random
import signal

import numpy as np
import pytest
from harness import click_rows, model_bytes, result, train, write_csv
from runs import EVERY_ROW, newest_step, tensors

from cluster import cluster_fixture, pids, saved_state  # noqa: F401

LAYOUTS = [
    ["--servers", 1, "--workers", 1],
    ["--servers", 3, "--workers", 5],
    ["--workers", 2, "--threads", 6],  # Each slice has a team.
    ["--servers", 2, "--workers", 2, "--threads", 3],
]
# An id's accumulator then rises by a quarter each time that its row is trained.
COUNTING = ["--categorical", "id", "--model", "lr", "--accumulator", 1, "--l2", 0, *EVERY_ROW]
COUNTING += ["--learning-rate", 1e-9, "--dense-rate", 1e-9]


def times_trained(out):
    return np.rint((tensors(out)["ids.accumulators"].ravel() - 1) * 4)


def numbered_rows(numbers):
    return [["label", "id"], *([i % 2, f"row{i}"] for i in numbers)]


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """Click rows with a cell of 0 to 5 tags."""
    draw, (header, *rows) = random.Random(1), click_rows(4000)
    tags = ("|".join(f"t{draw.randrange(200)}" for _ in range(draw.randrange(6))) for _ in rows)
    rows = [[*row, cell] for row, cell in zip(rows, tags, strict=True)]
    return write_csv(tmp_path_factory.mktemp("data") / "tagged.csv", [[*header, "tags"], *rows])


def check_layouts(cluster, *flags):
    alone = cluster.directory / "alone"
    cluster.learning = ["--multi", "tags", "--batch", 250, "--slice", 48, *flags]
    expected = train(cluster.data, alone, *cluster.learning, "--threads", 1)
    for layout in LAYOUTS:
        done = cluster.train_to_end(*layout, "--fresh")
        assert done["workers"] == layout[layout.index("--workers") + 1]
        assert done["valid_logloss"] == expected["valid_logloss"]
        assert saved_state(cluster.out) == saved_state(alone), layout
        assert model_bytes(cluster.out) == model_bytes(alone), layout


@pytest.mark.parametrize(
    "flags",
    [
        ["--model", "deepfm", "--dropout", 0.2, "--patience", 1, "--eval-every", 7],
        ["--model", "fm", "--optimizer", "ftrl", "--min-count", 15, "--epochs", 2],
        ["--model", "lr", "--epochs", 2, *EVERY_ROW],
        ["--model", "deepfm", "--kernel", "portable", "--epochs", 1],
    ],
    ids=["dropout, early stopping", "ftrl, admission", "lr", "pinned kernel"],
)
def test_every_layout_gives_the_bytes_of_one_thread(cluster, tagged, flags):
    cluster.data = tagged
    check_layouts(cluster, *flags)


def test_every_layout_continues_another_model_as_one_thread_does(cluster, tagged, tmp_path):
    cluster.data = tagged
    train(tagged, tmp_path / "first", "--multi", "tags", "--holdout", 0.9, "--epochs", 1)
    check_layouts(cluster, "--init-from", tmp_path / "first", "--epochs", 1)


def test_a_checkpoint_restores_onto_any_number_of_servers_or_none(cluster):
    layouts = [["--servers", 3], ["--servers", 2], [], ["--servers", 5], ["--workers", 1]]
    for turn, layout in enumerate(layouts):
        done = cluster.train_to_end(*layout, "--max-steps", 13 * (turn + 1))
        assert done["resumed_from_step"] == 13 * turn
    cluster.check_exact("--servers", 1)


def test_a_team_that_a_short_step_calls_for_has_room_for_the_full_slices_before(cluster, tmp_path):
    """The worker still has slices of the first step when it gets the second, of one row."""
    cluster.data = write_csv(tmp_path / "rows.csv", click_rows(8193))
    cluster.learning = ["--batch", 8192, "--slice", 256, "--holdout", 0]
    layout = ["--servers", 1, "--workers", 1, "--threads", 2, "--max-restarts", 0]
    cluster.train_to_end(*layout, "--epochs", 1)
    cluster.check_exact()


def test_64_workers_finish_with_the_same_bytes(cluster):
    cluster.learning = ["--model", "fm", "--batch", 1024, "--slice", 16]
    flags = ["--servers", 2, "--workers", 64, "--wait-for", 64, "--max-steps", 10]
    assert cluster.train_to_end(*flags)["workers"] == 64
    assert cluster.processes() == []
    cluster.check_exact()


@pytest.mark.parametrize("mode", ["exact", "async"])
def test_files_of_0_1_and_1001_rows_on_4_workers_train_each_row_once(cluster, tmp_path, mode):
    parts = {"none.csv": [], "one.csv": [0], "rest.csv": range(1, 1002)}
    cluster.data, *others = (write_csv(tmp_path / n, numbered_rows(p)) for n, p in parts.items())
    cluster.learning = [*others, *COUNTING, "--batch", 100, "--slice", 16, "--mode", mode]
    assert cluster.train_to_end("--servers", 2, "--workers", 4, "--epochs", 1)["rows"] == 1002
    assert times_trained(cluster.out).tolist() == [1] * 1002


def test_async_mode_reaches_the_auc_of_exact_mode(cluster, tmp_path):
    unseen = write_csv(tmp_path / "unseen.csv", click_rows(20_000, seed=2))
    scores = {}
    for mode in ("exact", "async"):
        cluster.learning = ["--model", "fm", "--epochs", 4, "--mode", mode, *EVERY_ROW]
        cluster.train_to_end("--servers", 2, "--workers", 3, "--fresh")
        scores[mode] = result("eval", cluster.out, unseen)["auc"]
    assert scores["exact"] > 0.72
    assert scores["async"] == pytest.approx(scores["exact"], abs=0.003)


def test_async_mode_applies_each_batch_once_though_members_are_killed(cluster, tmp_path):
    cluster.data = write_csv(tmp_path / "ids.csv", numbered_rows(range(10_000)))
    cluster.learning = [*COUNTING, "--batch", 100, "--mode", "async"]
    cluster.train_endlessly("--servers", 2, "--workers", 3, "--threads", 2)
    for role in ["worker"] * 3 + ["server"] + ["worker"] * 3:
        victim = pids(cluster.wait_for_members(2, 3), role)[0]
        os.kill(victim, signal.SIGKILL)
        cluster.wait_for_status(lambda now, v=victim, r=role: v not in pids(now, r), "the loss")
        cluster.wait_for_progress()
    cluster.stop()
    epochs = newest_step(cluster.out) // 100 + 1
    cluster.train_to_end("--servers", 1, "--workers", 2, "--epochs", epochs)
    assert times_trained(cluster.out).tolist() == [epochs] * 10_000
