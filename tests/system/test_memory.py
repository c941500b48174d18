"""A run stays within --max-memory, or is refused within it with an estimate that can be trusted."""

import re
import subprocess
import sys

import pytest
from harness import (
    DEADLINE_S,
    MUSTER,
    checkpoint_steps,
    command,
    model_bytes,
    run,
    train,
    write_csv,
)
from runs import EVERY_ROW, snapshot, train_words
from tables import QUICK, save

WIDE = ["--model", "fm", "--dim", 128, "--categorical", "id", "--threads", 2, *EVERY_ROW]


def ids(path, numbers):
    return write_csv(path, [["label", "id"], *([i % 2, f"id{i}"] for i in numbers)])


@pytest.fixture(scope="module")
def many_ids(tmp_path_factory):
    """Each id takes a kilobyte under WIDE."""
    return ids(tmp_path_factory.mktemp("data") / "ids.csv", range(60_000))


def test_a_model_larger_than_memory_gets_an_estimate_that_is_enough(many_ids, tmp_path):
    words = train_words(many_ids, tmp_path / "run", *WIDE)
    message = run(*words, "--max-memory", "60M", code=1).stderr.splitlines()[-1]
    estimate = re.search(r"needs about ([\d.]+) MiB .* for ([\d,]+) ids", message)
    assert int(estimate[2].replace(",", "")) == pytest.approx(60_000, rel=0.15)
    assert "--max-memory is 60 MiB" in message
    assert snapshot(tmp_path / "run") == {}
    run(*words, "--max-memory", f"{float(estimate[1]) + 1}M")


def test_min_count_makes_such_a_model_fit(many_ids, tmp_path):
    common = ids(tmp_path / "common.csv", range(100))
    flags = [common, *WIDE, "--max-memory", "60M", "--min-count", 2]
    assert train(many_ids, tmp_path / "run", *flags)["ids"] == 100


def test_layers_larger_than_memory_get_an_estimate(clicks, tmp_path):
    words = train_words(clicks, tmp_path, "--hidden", "8192,8192,8192", "--max-memory", "1G")
    assert re.search(r"needs about [\d.]+ GiB", run(*words, code=1).stderr)


def test_a_parent_too_large_for_memory_is_refused_before_anything_is_written(many_ids, tmp_path):
    train(many_ids, tmp_path / "parent", *WIDE)
    flags = ["--init-from", tmp_path / "parent", "--min-count", 2, "--max-memory", "60M"]
    words = train_words(ids(tmp_path / "today.csv", range(500)), tmp_path / "run", *flags)
    assert re.search(r"needs (about|more than)", run(*words, "--threads", 2, code=1).stderr)
    assert snapshot(tmp_path / "run") == {}


# A child's peak includes that of the process that forked it, so a small one stands between.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss)
"""
measures = pytest.mark.skipif(
    any(runtime in MUSTER.read_bytes() for runtime in (b"__asan_init", b"__tsan_init")),
    reason="a sanitizer takes memory of its own",
)


def run_within(limit_mib, *args):
    """Checks the peak of a run, and gives its exit code and its messages."""
    words = command(*args, "--max-memory", f"{limit_mib}M")
    measure = [sys.executable, "-IS", "-c", MEASURE, *words]
    done = subprocess.run(measure, capture_output=True, text=True, timeout=DEADLINE_S, check=True)
    code, peak_kib = map(int, done.stdout.splitlines()[-1].split())
    assert peak_kib <= limit_mib * 1024, done.stderr
    return code, done.stderr


def train_within(limit_mib, data, out, *flags):
    return run_within(limit_mib, *train_words(data, out, *flags))


def lines(header, rows):
    return "".join(f"{line}\n" for line in [header, *rows]).encode()


def long_rows():
    rows = (f"{i % 2}" + f",{'xyz'[i % 3] * (1_000_000 if i % 2 else 1)}" * 7 for i in range(16))
    return lines("label,a,b,c,d,e,f,g", rows)


def many_columns(columns, rows, cell):
    header = ",".join(["label", *(f"c{i}" for i in range(columns))])
    body = ([str(row % 2), *(cell(row, i) for i in range(columns))] for row in range(rows))
    return lines(header, map(",".join, body))


@measures
@pytest.mark.parametrize("limit_mib", [48, 100])
def test_long_rows_on_many_threads_stay_within_the_limit(limit_mib, tmp_path):
    data = save(tmp_path / "data.csv", long_rows())
    assert train_within(limit_mib, data, tmp_path / "run", *QUICK, "--threads", 8)[0] == 0
    train(data, tmp_path / "roomy", *QUICK)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "roomy")


@measures
@pytest.mark.parametrize(
    ("make", "flags"),
    [
        (lambda: many_columns(2000, 300, lambda row, i: f"{row * i % 997}.5"), []),
        (lambda: many_columns(300, 17_000, lambda *_: ""), ["--batch", 16384]),
        (lambda: many_columns(300, 17_000, lambda *_: ""), ["--min-count", 2]),
        (lambda: many_columns(40, 9000, lambda row, _: f"x{row % 9:047}"), ["--threads", 16]),
        (lambda: many_columns(1, 300_000, lambda row, _: f"u{row}"), ["--holdout", 0.5]),
    ],
    ids=["many columns", "large batches", "counted ids", "a large sample", "many ids"],
)
def test_a_run_stays_within_its_own_estimate(make, flags, tmp_path):
    data = save(tmp_path / "data.csv", make())
    flags = [*QUICK, "--threads", 1, *flags]
    for limit_mib in (48, 72):  # Under the first, reading itself may be refused, with no estimate.
        code, said = train_within(limit_mib, data, tmp_path / "run", *flags)
        estimate = re.search(r"needs about ([\d.]+) MiB", said)
        if code == 0 or estimate:
            break
        assert "raise --max-memory" in said
    if code != 0:
        assert train_within(int(float(estimate[1])) + 1, data, tmp_path / "run", *flags)[0] == 0


@measures
def test_a_list_too_long_for_the_limit_is_refused_within_it(tmp_path):
    cells = ("," + "a|" * 500_000) * 4
    data = save(tmp_path / "data.csv", lines("label,a,b,c,d", ["0,a,b,c,d", f"1{cells}"]))
    code, said = train_within(48, data, tmp_path / "run", *QUICK, "--multi", "a,b,c,d")
    assert code == 1
    assert "line 3: the row is too long for the memory" in said


@measures
def test_a_window_of_zstd_counts_as_far_as_text_fills_it(tmp_path):
    def compressed(rows):
        text = b"label,a\n" + (b"0," + b"x" * 500 + b"\n1,y\n") * rows
        words = ["zstd", "-c", "-1", "--long=30"]
        done = subprocess.run(words, input=text, capture_output=True, check=True)
        return save(tmp_path / f"{rows}.zst", done.stdout)

    assert train_within(48, compressed(100), tmp_path / "small", *QUICK)[0] == 0
    code, said = train_within(48, compressed(120_000), tmp_path / "large", *QUICK)
    assert code == 1
    assert "zstd keeps a window" in said


@measures
def test_a_catalogue_is_counted_though_the_table_is_on_a_server(tmp_path):
    events = (f"u{item % 4000},i{item}" for item in range(40_000))
    data, out = save(tmp_path / "log.csv", lines("user,item", events)), tmp_path / "run"
    flags = ["--user", "user", "--item", "item", "--dim", 128, *EVERY_ROW, "--max-steps", 1]
    cluster = ["--threads", 1, "--servers", 1, "--workers", 1, "--slice", 64]
    words = ["train", data, "--out", out, *flags, *cluster]
    message = run(*words, "--max-memory", "64M", code=1).stderr.splitlines()[-1]
    estimate = re.search(r"writing the model needs about ([\d.]+) MiB .* 40,000 items", message)
    assert checkpoint_steps(out) == []
    assert run_within(int(float(estimate[1])) + 1, *words)[0] == 0
