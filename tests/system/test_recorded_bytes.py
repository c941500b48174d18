"""The portable kernel's models have the recorded hashes, so that any change of bytes is deliberate.

After such a change, record them again with

    RECORD=1 .venv/bin/pytest -n0 tests/system/test_recorded_bytes.py

To compare two builds on another kernel, set KERNEL to its name and HASHES to a new file. Record
with MUSTER set to one build, and then run the tests with the other.
"""

import hashlib
import json
import os
from pathlib import Path

import pytest
from harness import click_rows, model_bytes, run, train, write_csv
from shop import ITEMS, USERS, shop_rows

HASHES = Path(os.environ.get("HASHES", Path(__file__).with_name("recorded_bytes.json")))
KERNEL = os.environ.get("KERNEL", "portable")
ARITHMETIC = ["--precision", "bf16"] if KERNEL == "bf16" else ["--kernel", KERNEL]
SHORT = ["--epochs", 2, "--recipe", 1, *ARITHMETIC]
LISTS = ["--multi", "tags"]

ONE_PARTY = {
    "lr": ["--model", "lr"],
    "lr ftrl": ["--model", "lr", "--optimizer", "ftrl"],
    "lr lists": ["--model", "lr", *LISTS],
    "fm": ["--model", "fm"],
    "fm lists ftrl": ["--model", "fm", "--dim", 5, "--optimizer", "ftrl", *LISTS],
    "fm min-count": ["--model", "fm", "--dim", 8, "--min-count", 12],
    "deepfm": [],
    "deepfm one layer": ["--hidden", 9, "--dim", 3],
    "deepfm wide": ["--hidden", "200,130,70", "--batch", 700, "--slice", 300],
    "deepfm dropout": ["--dropout", 0.25],
    "deepfm lists": LISTS,
    "deepfm ftrl": ["--optimizer", "ftrl", "--l2", 0.5],
    "deepfm weights": ["--weight", "weight"],
    "deepfm in file order": ["--no-shuffle", "--holdout-last", 0.2, "--eval-every", 10],
    "lr cluster": ["--model", "lr", "--servers", 1, "--workers", 2],
    "deepfm cluster": ["--dropout", 0.1, *LISTS, "--servers", 2, "--workers", 2],
}
# With the default recipe, on the rows of shop_rows().
EVENTS = ["--user", "user", "--item", "item", "--time", "when"]
SHOP = {
    "deepfm": ["--features", "user,item,when,city,price"],
    "fm": ["--model", "fm", "--features", "user,item,price", "--weight", "n", "--batch", 1024],
    "wide-deep": ["--model", "wide-deep", "--features", "item,price", "--weight", "n"],
    "dcn": ["--model", "dcn", "--features", "user,item,price,look", "--vector", "look"],
    "dlrm": ["--model", "dlrm", "--features", "user,item,city,price"],
    "din": [*EVENTS, "--features", "user,item,when,price,age,genre"],
    "mmoe": [*EVENTS, "--label", "buy", "--target", "spend", "--loss", "tweedie"],
}
TWO_PARTIES = {
    "lr": ["--model", "lr"],
    "fm": ["--model", "fm"],
    "deepfm": [],
    "deepfm pipeline": ["--pipeline", 4, "--dropout", 0.2],
    "deepfm cluster": ["--servers", 1, "--workers", 1],
}


def check(name, *contents):
    found = hashlib.sha256(b"".join(contents)).hexdigest()[:16]
    recorded = json.loads(HASHES.read_text()) if HASHES.exists() else {}
    if os.environ.get("RECORD"):
        HASHES.write_text(json.dumps({**recorded, name: found}, indent=2) + "\n")
    else:
        assert found == recorded[name]


def write_rows(path, seed):
    header, *rows = click_rows(3000, seed)
    for at, row in enumerate(rows):
        row += ["|".join(f"t{(at + i) % 9}" for i in range(at % 4)), 1 + at % 3]
    return write_csv(path, [[*header, "tags", "weight"], *rows])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_rows(tmp_path_factory.mktemp("recorded") / "rows.csv", seed=1)


@pytest.mark.parametrize("name", ONE_PARTY)
def test_a_model_and_its_scores(data, tmp_path, name):
    train(data, tmp_path, *SHORT, *ONE_PARTY[name])
    scores = run("predict", tmp_path, data, *([] if KERNEL == "bf16" else ARITHMETIC)).stdout
    check(name, model_bytes(tmp_path), scores.encode())


@pytest.mark.parametrize("name", SHOP)
def test_a_model_of_recipe_2_and_its_scores(tmp_path, name):
    data, out = write_csv(tmp_path / "log.csv", shop_rows(1000)), tmp_path / "run"
    flags = ["--label", "click", "--epochs", 2, *ARITHMETIC, *SHOP[name]]
    if "--user" in flags:
        flags += ["--users", write_csv(tmp_path / "users.csv", USERS)]
        flags += ["--items", write_csv(tmp_path / "items.csv", ITEMS)]
    run("train", data, "--out", out, *flags)
    scores = run("predict", out, data, *([] if KERNEL == "bf16" else ARITHMETIC)).stdout
    check(f"recipe 2 {name}", model_bytes(out), scores.encode())


def test_trees_and_their_scores(data, tmp_path):
    train(data, tmp_path, "--model", "trees", "--trees", 20, *LISTS, "--weight", "weight")
    check("trees", model_bytes(tmp_path), run("predict", tmp_path, data).stdout.encode())


def test_both_halves_of_encrypted_trees(halves):
    halves.join_clicks(300).train("--model", "trees", "--trees", 2)
    check("two parties trees", *halves.models())


def test_a_continued_model(data, tmp_path):
    train(data, tmp_path / "first", *SHORT, *LISTS)
    later = write_rows(tmp_path / "later.csv", seed=2)
    train(later, tmp_path / "second", *SHORT, "--init-from", tmp_path / "first")
    check("deepfm continued", model_bytes(tmp_path / "second"))


@pytest.mark.parametrize("name", TWO_PARTIES)
def test_both_halves_of_a_model(halves, name):
    halves.join_clicks(2000).train(*SHORT, *TWO_PARTIES[name], "--no-own-model")
    check(f"two parties {name}", *halves.models())


def test_both_halves_with_the_label_holders_own_model(halves):
    halves.join_clicks(300).train(*SHORT)
    check("two parties own model", *halves.models())


def test_both_halves_with_flipped_labels(halves):
    halves.join_clicks(2000).train(*SHORT, leader=["--label-epsilon", 2, "--no-own-model"])
    check("two parties flipped labels", *halves.models())
