"""The model file is all that scoring needs, with or without Muster, and is checked before use."""

import random
import re
import subprocess
import sys

import pytest
import xxhash
from harness import DEADLINE_S, ROOT, click_rows, model_bytes, predict, run, train, write_csv
from runs import MODELS, metadata, tensors


@pytest.fixture(scope="module")
def model(clicks, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    train(clicks, out, "--epochs", 1, "--dim", 4, "--hidden", "8,3")
    return out


def tagged_rows(count, seed, tags):
    """Lists of any length, with repeats and empty parts, and a tenth of all cells missing."""
    draw = random.Random(seed)
    header, *rows = click_rows(count, seed)
    for row in rows:
        choices = [*tags, "", f"likes{row[0]}"]
        row.append("|".join(draw.choices(choices, k=draw.randrange(6))))
        row[1:] = ["" if draw.random() < 0.1 else cell for cell in row[1:]]
    return [[*header, "tags"], *rows]


@pytest.mark.parametrize("kind", MODELS)
def test_the_example_scores_rows_as_predict_does(tmp_path, kind):
    out = tmp_path / "run"
    data = write_csv(tmp_path / "train.csv", tagged_rows(3000, 1, ["a", "b", "café"]))
    train(data, out, "--model", kind, "--multi", "tags", "--epochs", 3, "--dropout", 0.2)
    rows = tagged_rows(300, 2, ["a", "b", "café", "unseen"])
    fields = {field["name"]: field for field in metadata(out, "schema")["fields"]}
    for price in (-1, *fields["price"]["edges"], 1e9):
        rows.append(["0", "stranger", "i1", "Oslo", repr(price), "3", "a|a"])
    new = write_csv(tmp_path / "new.csv", rows)

    words = [sys.executable, ROOT / "examples" / "score_row.py", out / "model.safetensors", new]
    _, *scores = subprocess.check_output(words, text=True, timeout=DEADLINE_S).split()
    assert list(map(float, scores)) == pytest.approx(predict(out, new), abs=2e-6)


def test_the_tensors_and_checksum_are_as_documented(model):
    found = tensors(model)
    keys = found["ids.keys"].tolist()
    assert keys == sorted(set(keys))
    assert {name: (str(tensor.dtype), *tensor.shape) for name, tensor in found.items()} == {
        "ids.keys": ("uint64", len(keys)),
        "ids.weights": ("float32", len(keys), 5),
        "ids.accumulators": ("float32", len(keys), 2),
        "ids.idle_runs": ("uint32", len(keys)),
        "hidden.0.weight": ("float32", 20, 8),
        "hidden.0.bias": ("float32", 8),
        "hidden.1.weight": ("float32", 8, 3),
        "hidden.1.bias": ("float32", 3),
        "output.weight": ("float32", 3, 1),
        "output.bias": ("float32", 1),
    }
    content = model_bytes(model)
    assert content[37:53].decode() == xxhash.xxh3_64_hexdigest(content[53:])


def test_a_copy_of_the_file_serves_as_the_run(model, clicks, tmp_path):
    (tmp_path / "copy").write_bytes(model_bytes(model))
    assert predict(tmp_path / "copy", clicks) == predict(model, clicks)


def test_a_newer_model_format_is_refused_by_name(model, clicks, tmp_path):
    newer = tmp_path / "newer"
    newer.write_bytes(re.sub(rb'"version":"\d"', b'"version":"7"', model_bytes(model), count=1))
    for words in (
        ["predict", newer, clicks],
        ["eval", newer, clicks],
        ["train", clicks, "--init-from", newer, "--out", tmp_path / "run"],
    ):
        assert f"{newer} has model format 7" in run(*words, code=2).stderr


def test_a_damaged_model_is_refused(model, clicks, tmp_path):
    whole, draw = model_bytes(model), random.Random(3)
    variants = [whole[:size] for size in (0, 7, 60, 500, len(whole) - 1)]
    variants += [whole + b"\0", clicks.read_bytes()]
    for at in (0, 7, 12, 40, *draw.sample(range(2000), 15), *draw.sample(range(len(whole)), 15)):
        variants.append(whole[:at] + bytes([whole[at] ^ 1 << draw.randrange(8)]) + whole[at + 1 :])
    for content in variants:
        (tmp_path / "damaged").write_bytes(content)
        refused = run("predict", tmp_path / "damaged", clicks, code=2)
        assert str(tmp_path / "damaged") in refused.stderr
        assert refused.stdout == ""


def test_a_run_with_no_model_yet_says_how_to_finish_it(clicks, tmp_path):
    assert "run the same train command again" in run("predict", tmp_path, clicks, code=2).stderr
