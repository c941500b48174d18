"""What every model must do: those of src/zoo/models.def, the example in design.md, and trees."""

import json
import random
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from halves import divide, refusals
from harness import (
    ALL_MODELS,
    DEADLINE_S,
    MUSTER,
    ROOT,
    ZOO,
    checkpoint_steps,
    click_rows,
    model_bytes,
    result,
    run,
    train,
    wait_until,
    write_csv,
)
from parties import finish
from safetensors import safe_open

(EXAMPLE,) = re.findall(r'ZOO_MODEL\("([^"]+)"', (ROOT / "docs/design.md").read_text())
MODELS = list(dict.fromkeys([*ZOO, EXAMPLE, "trees"]))  # Those that predict labels.
UNCUT = {"dcn", "dlrm", "din", "two-tower"}  # The models that two parties cannot train.
ONE_HEAD = {"lr", "fm", EXAMPLE, "trees"}  # The models that refuse several heads.
NEEDS_HISTORY = {"din"}

# Each task's flags, beside --label label, for the rows of task_rows().
HISTORY = ["--user", "user", "--item", "item", "--time", "time"]
HEADS = ["--label", "bought", "--target", "spent"]
TASKS = {
    "plain": ["--ignore", "bought,spent,time"],
    "history": [*HISTORY, "--ignore", "bought,spent"],
    "heads": [*HEADS, "--ignore", "time"],
    "both": [*HEADS, *HISTORY],
}
# Two towers take no label. With its holdout, "sides" also validates and makes a last pass.
SIDES = ["--users", "users.csv", "--items", "items.csv", "--multi", "tags"]
TOWER_TASKS = {
    "events": ["--user", "user", "--item", "item", "--holdout", 0, "--dim", 16],
    "sides": [*HISTORY, *SIDES, "--weight", "visits", "--dim", 16],
}
QUICK = {("din", "history"), ("mmoe", "both")}  # Of the other tasks, only "plain" is not slow.
CASES = [
    pytest.param(
        (name, task),
        id=f"{name}-{task}",
        marks=[] if task == "plain" or (name, task) in QUICK else pytest.mark.slow,
    )
    for name in MODELS
    for task in (TASKS if name in ("din", "mmoe") else ("plain", "both"))
    if not (name in ONE_HEAD and task == "both")
    and not (name in NEEDS_HISTORY and task in ("plain", "heads"))
]


TOWER_CASES = [pytest.param(("two-tower", task), id=f"two-tower-{task}") for task in TOWER_TASKS]


def task_rows(count, seed=1):
    """click_rows(), with a time, a target, and a second label that only a click observes."""
    header, *rows = click_rows(count, seed)
    draw = random.Random(seed)
    for at, row in enumerate(rows):
        price = float(row[4])
        bought = int(draw.random() < price / 100) if row[0] == "1" else ""
        row += [bought, f"{price / 10 + draw.gauss(0, 1):.3f}", 1_700_000_000 + seed * 10**6 + at]
    return [[*header, "bought", "spent", "time"], *rows]


def use_model(name, monkeypatch):
    if name == EXAMPLE and name not in ALL_MODELS:
        monkeypatch.setattr("harness.MUSTER", MUSTER.with_name("muster_with_example"))
    return name


@pytest.fixture(params=[*MODELS, "two-tower"])
def model(request, monkeypatch):
    return use_model(request.param, monkeypatch)


@pytest.fixture(params=CASES)
def flags(request, monkeypatch):
    """A model and a task."""
    name, task = request.param
    return ["--model", use_model(name, monkeypatch), *TASKS[task]]


@pytest.fixture(params=CASES + TOWER_CASES)
def any_flags(request, monkeypatch, tmp_path):
    """As `flags`, for every model, and with the flags that say what is learned."""
    name, task = request.param
    if name != "two-tower":
        return [
            "--label",
            "label",
            "--holdout",
            0,
            "--model",
            use_model(name, monkeypatch),
            *TASKS[task],
        ]
    monkeypatch.chdir(tmp_path)
    write_csv("users.csv", [["user", "age"], *([f"u{i}", 20 + i % 47] for i in range(280))])
    write_csv(
        "items.csv", [["item", "tags"], *([f"i{i}", f"a{i % 7}|b{i % 3}"] for i in range(120))]
    )
    return TOWER_TASKS[task]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("zoo") / "rows.csv", task_rows(6000))


def predictions(out, data):
    """[rows][heads]"""
    return np.loadtxt(run("predict", out, data).stdout.splitlines()[1:], delimiter=",", ndmin=2)


def test_the_models_match_their_twins_in_pytorch():
    """One process checks them all, since PyTorch is slow to start."""
    words = [
        ROOT / "build-torch/bin/python",
        Path(__file__).with_name("torch_twins.py"),
        MUSTER.parent / "tests/unit/dump_model",
    ]
    done = subprocess.run([*words, *ALL_MODELS], capture_output=True, text=True, timeout=DEADLINE_S)
    assert done.returncode == 0, done.stderr
    assert {"lr", "fm", "deepfm", "wide-deep", "dcn", "dlrm", "din", "mmoe", "two-tower"} <= set(
        done.stdout.split()
    )


def test_it_learns_and_its_file_scores_as_validation_did(flags, data, tmp_path):
    valid = write_csv(tmp_path / "valid.csv", task_rows(2000, seed=2))
    trained = train(data, tmp_path / "run", *flags, "--valid", valid)
    scored = result("eval", tmp_path / "run", valid)
    if "--target" in flags:  # The best AUC is 0.83. The mean has an RMSE of 3, and the best is 1.
        assert scored["heads"]["bought"]["auc"] > 0.72
        assert scored["heads"]["spent"]["rmse"] < 1.8
        scored, trained = scored["heads"]["label"], trained["heads"]["label"]
    # These rows' histories are only noise, which a model can overfit.
    assert scored["auc"] > (0.62 if "--user" in flags else 0.68)
    assert scored["logloss"] == pytest.approx(trained["valid_logloss"], abs=1e-9)

    with safe_open(tmp_path / "run" / "model.safetensors", "numpy") as file:
        stored = file.metadata()
    if flags[1] in ("lr", "fm"):
        assert stored["version"] == "1"
    elif flags[1] == "trees":
        assert stored["version"] == "3"
    elif flags[1] != "deepfm":  # Its format depends on the kinds of its columns.
        assert stored["version"] == "2"
        assert json.loads(stored["graph"])["nodes"]


def test_threads_a_cluster_and_a_killed_run_give_the_same_bytes(any_flags, data, start, tmp_path):
    has_trees = "trees" in any_flags
    length = ["--trees", 300] if has_trees else ["--epochs", 6, "--batch", 64, "--slice", 32]
    words = ["train", data, *any_flags, *length]
    run(*words, "--out", tmp_path / "one", "--threads", 1)
    run(*words, "--out", tmp_path / "threads", "--threads", 3)

    words += ["--out", tmp_path / "cluster", "--checkpoint-every", "40steps"]
    cluster = ["--servers", 2, "--workers", 2]
    if has_trees:
        assert "--model trees cannot take --servers" in run(*words, *cluster, code=2).stderr
    else:
        words += cluster
    killed = start(*words)
    wait_until(lambda: checkpoint_steps(tmp_path / "cluster"), "a checkpoint")
    killed.send_signal(signal.SIGKILL)
    killed.wait()
    run(*words)
    assert len({model_bytes(tmp_path / out) for out in ("one", "threads", "cluster")}) == 1


def test_a_team_of_threads_gives_the_bytes_of_one(any_flags, data, tmp_path):
    """The slices and layers are large enough for their products to be divided."""
    sizes = ["--max-steps", 4, "--batch", 420, "--slice", 210, "--hidden", "150,90"]
    words = ["train", data, *any_flags, *(["--trees", 4] if "trees" in any_flags else sizes)]
    for threads in (1, 7):
        run(*words, "--out", tmp_path / str(threads), "--threads", threads)
    assert model_bytes(tmp_path / "1") == model_bytes(tmp_path / "7")


def test_it_goes_on_from_its_own_file(flags, data, tmp_path):
    if "trees" in flags:
        train(data, tmp_path / "first", *flags, "--trees", 2)
        words = ["train", data, "--init-from", tmp_path / "first", "--out", tmp_path / "next"]
        assert "is a model of trees, which cannot go on" in run(*words, code=2).stderr
        return
    train(data, tmp_path / "first", *flags, "--epochs", 2)
    later = write_csv(tmp_path / "later.csv", task_rows(500, seed=2))
    tiny_step = ["--max-steps", 1, "--learning-rate", 1e-8, "--dense-rate", 1e-8]
    run("train", later, "--init-from", tmp_path / "first", "--out", tmp_path / "next", *tiny_step)
    # These rows are earlier than the later ones, so their histories have not changed.
    before, after = (predictions(tmp_path / out, data) for out in ("first", "next"))
    np.testing.assert_allclose(after, before, atol=0.02)
    assert np.std(before, axis=0).min() > 0.05


@pytest.mark.parametrize(
    ("name", "task", "message"),
    [
        ("lr", "heads", "--model lr predicts only one --label or --target, and there are 3"),
        ("fm", "heads", "--model fm predicts only one --label or --target, and there are 3"),
        ("trees", "heads", "--model trees predicts only one --label or --target, and there are 3"),
        ("trees", "history", "--model trees cannot read the history that --user, --item and"),
        ("din", "plain", "--model din needs a history: give --user, --item and --time"),
    ],
)
def test_a_task_that_a_model_cannot_do_is_refused_by_name(name, task, message, data, tmp_path):
    words = ["train", data, "--label", "label", "--out", tmp_path / "run", *TASKS[task]]
    assert message in run(*words, "--model", name, code=2).stderr


def test_din_learns_from_an_event_that_only_its_position_sets_apart(tmp_path):
    """The label says whether the row's item was the last but one. Pooling cannot tell, and neither
    can the latest item. Some rows have no history."""
    draw = random.Random(1)
    rows = [["label", "item", "past"]]
    for at in range(9000):
        past = draw.sample("abcdefgh", 4)
        item = past[-2] if draw.random() < 0.5 else draw.choice(past[:2])
        rows.append([int(item == past[-2]), item, "|".join(past) if at % 20 else ""])
    data = write_csv(tmp_path / "rows.csv", rows)
    flags = ["--sequence", "past=item", "--epochs", 12]
    assert train(data, tmp_path / "din", *flags, "--model", "din")["valid_auc"] > 0.95
    assert train(data, tmp_path / "deepfm", *flags, "--model", "deepfm")["valid_auc"] < 0.6


def test_two_parties_train_it_or_are_refused_by_name(model, halves):
    halves.join_clicks(4000).join_clicks(1500, name="test", seed=2)
    few = ["--trees", 2] if model == "trees" else []  # test_parties_trees.py has them learn.
    started = halves.start_both_training("--model", model, *few)
    if model in UNCUT:
        assert all(f"--model {model} cannot be split" in log for log in refusals(started))
    else:
        finish(started)
        assert halves.evaluate()["auc"] > (0.6 if few else 0.66)


def test_two_parties_train_mmoe_with_several_heads(halves):
    for name, count, seed in [("joined", 4000, 1), ("test", 1500, 2)]:
        rows = task_rows(count, seed)
        leader, follower = divide(rows, seed * 10**6)
        leader = [[*own, *row[6:8]] for own, row in zip(leader, rows, strict=True)]
        halves.join_as(name, [leader, follower])
    halves.train(leader=HEADS)
    heads = halves.evaluate()["heads"]
    assert heads["label"]["auc"] > 0.66
    assert heads["spent"]["rmse"] < 1.3
