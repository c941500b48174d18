"""Stated limits under a cap on memory and processor time: what is at a limit works, and what is
past it is refused by name. Those of a file's text are in test_input_errors.py, and those of
requests in tests/serve."""

import json
import subprocess

import pytest
from harness import click_rows, model_bytes, run, write_csv
from test_input_errors import cap_memory_and_time

TINY = ["--dim", 2, "--hidden", 4, "--max-steps", 2, "--threads", 1]


def capped(*words, code=0):
    return run(*words, code=code, preexec_fn=cap_memory_and_time)


def two_classes(header, cells):
    return [["label", *header], *([at % 2, *cells(at)] for at in range(40))]


def heads(count, place):
    names = [f"y{at}" for at in range(count - 1)]
    rows = two_classes(["x", *names], lambda at: [at % 3, *range(at, at + count - 1)])
    targets = [word for name in names for word in ("--target", name)]
    return [write_csv(place / "data.csv", rows), *TINY, *targets]


def vector(count, place):
    rows = two_classes(["v"], lambda at: ["|".join(str((at + i) % 7) for i in range(count))])
    return [write_csv(place / "data.csv", rows), *TINY, "--vector", "v"]


def sequences(count, place):
    names = [f"s{at}" for at in range(count)]
    long = "|".join(f"i{at}" for at in range(1000))
    rows = two_classes(["item", *names], lambda at: [f"i{at}", *[long] * count])
    flags = [word for name in names for word in ("--sequence", f"{name}=item")]
    return [write_csv(place / "data.csv", rows), *TINY, *flags]


def directories(count, place):
    deepest = place.joinpath("data", *["d"] * count)
    deepest.mkdir(parents=True)
    write_csv(deepest / "data.csv", click_rows(40))
    return [place / "data", *TINY]


def slices(count, place):
    data = write_csv(place / "data.csv", click_rows(1500))
    return [data, *TINY, "--batch", count, "--slice", 1]


def dim(count, place):
    return [write_csv(place / "data.csv", click_rows(40)), *TINY, "--dim", count]


def depth(count, place):
    data = write_csv(place / "data.csv", click_rows(3000))
    return [data, "--model", "trees", "--trees", 2, "--depth", count, "--threads", 1]


def sinks(count, place):
    flags = [f"--metrics=tensorboard://{place}/board{at}" for at in range(count)]
    return [write_csv(place / "data.csv", click_rows(40)), *TINY, *flags]


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (heads, 16),
        (vector, 4096),
        (sequences, 4),
        (directories, 16),
        (slices, 1024),
        (dim, 256),
        (depth, 12),
        (sinks, 16),
    ],
)
def test_training_works_at_a_limit_and_names_it_beyond(make, limit, tmp_path):
    out = ["--label", "label", "--out", tmp_path / "run"]
    data, *flags = make(limit, tmp_path)
    capped("train", data, *flags, *out)
    capped("eval", tmp_path / "run", data, "--threads", 1)
    before = model_bytes(tmp_path / "run")
    said = capped("train", *make(limit + 1, tmp_path), *out, "--fresh", code=2).stderr
    assert str(limit) in said.splitlines()[-1].replace(",", "").replace(str(tmp_path), "")
    assert model_bytes(tmp_path / "run") == before


def test_one_users_long_history_costs_no_more_than_its_rows(tmp_path):
    """Two towers read at most 4,096 of a user's items, and any other model 50."""
    rows = [[at % 2, "u" if at % 8 else f"u{at % 100}", f"i{at}", at] for at in range(16_000)]
    data = write_csv(tmp_path / "data.csv", [["label", "user", "item", "time"], *rows])
    for number, flags in enumerate([["--label", "label", "--time", "time"], []]):
        out = tmp_path / f"run{number}"
        capped("train", data, "--user", "user", "--item", "item", *flags, *TINY, "--out", out)
    assert len(capped("recommend", out, "--threads", 1).stdout.splitlines()) == 1 + 26 * 10


def test_a_zstd_window_of_2_gib_is_read(tmp_path):
    """From a pipe, zstd does not know that the text is short, and declares the whole window."""
    text = write_csv(tmp_path / "data.csv", click_rows(40)).read_bytes()
    packed = subprocess.run(["zstd", "--long=31"], input=text, capture_output=True, check=True)
    (data := tmp_path / "data.csv.zst").write_bytes(packed.stdout)
    run("train", data, "--label", "label", *TINY, "--out", tmp_path / "run")
    wider = bytearray(packed.stdout)
    wider[5] += 8  # The window's exponent.
    data.write_bytes(wider)
    assert "window" in capped("eval", tmp_path / "run", data, code=2).stderr


@pytest.mark.slow
def test_64_servers_share_the_table(tmp_path):
    words = ["train", write_csv(tmp_path / "data.csv", click_rows(400)), "--label", "label", *TINY]
    run(*words, "--out", tmp_path / "alone")
    words += ["--out", tmp_path / "run", "--workers", 1, "--json"]
    assert json.loads(capped(*words, "--servers", 64).stdout)["servers"] == 64
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "alone")
    assert "64" in capped(*words, "--servers", 65, code=2).stderr
