"""Workers, or lanes of threads, encode the input split by split, with the same result."""

import gzip
import json
import re

import pyarrow.csv
import pyarrow.parquet
import pytest
from harness import click_rows, model_bytes, run, write_csv
from runs import train_words
from shop import shop_rows
from watching import samples_in, select, warnings_in

from cluster import cluster_fixture, freeze, thaw  # noqa: F401

SMALL = ["--dim", 2, "--hidden", 4, "--max-steps", 3, "--cache", "on"]
WORKERS = ["--threads", 1, "--workers", 3]
SLOW = pytest.mark.slow
IN_ORDER = "reading the input in order"


def train_both_ways(data, directory, *flags, on=WORKERS, code=0, **keywords):
    """Returns the log of the run by splits, which says and makes what a reading in order does."""
    ways = {"order": ["--threads", 1], "splits": on}
    plain, log = (
        run("train", data, "--out", directory / name, *SMALL, *flags, *way, code=code, **keywords)
        for name, way in ways.items()
    )
    assert warnings_in(log.stderr) == warnings_in(plain.stderr)
    if code != 0:
        assert log.stderr.splitlines()[-1] == plain.stderr.splitlines()[-1]
        return log.stderr
    assert model_bytes(directory / "splits") == model_bytes(directory / "order")
    for key in ("fingerprint", "distinct_keys", "has_label_sections"):
        assert len({kept(directory / name)[key] for name in ways}) == 1, key
    return log.stderr


def kept(out):
    return json.loads((out / "segments" / "segments.json").read_text())["train"]


def taken(log):
    """How many workers took how many of how many splits."""
    return tuple(map(int, re.search(r"(\d+) workers? took (\d+) of (\d+) splits", log).groups()))


def write_parts(directory, rows, count, name="part-{}.csv"):
    size = -(-(len(rows) - 1) // count)
    for at in range(count):
        path = directory / name.format(at)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_csv(path, [rows[0], *rows[1 + at * size : 1 + (at + 1) * size]])
        if path.suffix == ".gz":
            path.write_bytes(gzip.compress(path.read_bytes(), 1))
        elif path.suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.csv.read_csv(path), path)
    return directory


@pytest.fixture(scope="module")
def rows():
    return click_rows(9000)


@pytest.fixture(scope="module")
def large(rows, tmp_path_factory):
    """One file of 6 MB, in which most line ends are inside quotes and a column empties late."""
    notes = [f'a "note"\nof\r\nlines {at % 7} ' + "x" * 600 for at in range(len(rows) - 1)]
    ends = ["" if at > 8000 else f"e{at % 5}" for at in range(len(notes))]
    table = [
        [*rows[0], "note", "end"],
        *map(lambda row, *more: [*row, *more], rows[1:], notes, ends),
    ]
    return write_csv(tmp_path_factory.mktemp("splits") / "large.csv", table)


@pytest.mark.parametrize("threads", [pytest.param(1, marks=SLOW), 2])
def test_workers_encode_ranges_of_one_file(large, tmp_path, threads):
    flags = ["--label", "label", "--holdout-last", 0.1]
    log = train_both_ways(large, tmp_path, *flags, on=["--threads", threads, "--workers", 3])
    _, done, splits = taken(log)
    assert done == splits == kept(tmp_path / "splits")["segments"] >= 5
    assert 'column "end" is missing' in log
    assert IN_ORDER not in log
    timed = select(samples_in(tmp_path / "splits"), "task_seconds", kind="split")
    assert len({sample["tags"]["member"] for sample in timed}) == 3
    assert (
        "using the rows in"
        in run("train", large, "--out", tmp_path / "splits", *SMALL, *flags).stderr
    )


@pytest.mark.parametrize("name", ["day={}/part.csv.gz", "day=0{}/part.parquet"])
def test_workers_encode_whole_files_with_their_folders_times_and_heads(tmp_path, name):
    write_parts(tmp_path / "data", shop_rows(900), 5, name)
    flags = ["--label", "click", "--target", "spend", "--weight", "n", "--time", "when"]
    log = train_both_ways("data", tmp_path, *flags, cwd=tmp_path)
    assert taken(log)[1:] == (5, 5)
    assert IN_ORDER not in log


def test_a_labels_rare_spelling_is_noticed_in_any_split(rows, tmp_path):
    spelled = [rows[0], *([["no", "yes"][int(row[0])], *row[1:]] for row in rows[1:])]
    spelled[8888][0] = "Yes!"
    data = write_parts(tmp_path / "data", spelled, 4)
    log = train_both_ways(data, tmp_path, "--label", "label", "--positive", "yes")
    assert 'part-3.csv has the label "Yes!"' in log
    assert IN_ORDER not in log


def test_a_label_of_minus_one_in_a_split_without_zeros_is_refused_with_its_line(rows, tmp_path):
    signed = [rows[0], *rows[1:301], *([2 * int(row[0]) - 1, *row[1:]] for row in rows[301:601])]
    log = train_both_ways(
        write_parts(tmp_path / "data", signed, 2), tmp_path, "--label", "label", code=2
    )
    assert taken(log)[1:] == (2, 2)
    assert "part-1.csv, line" in log.splitlines()[-1]


def test_a_warning_of_the_reader_is_given_as_without_workers(rows, tmp_path):
    data = write_parts(tmp_path / "data", rows[:600], 3)
    text = (data / "part-1.csv").read_text()
    (data / "part-1.csv").write_text(text.splitlines()[1] + "\n" + text)
    log = train_both_ways(data, tmp_path, "--label", "label")
    assert "above the header" in "".join(warnings_in(log))
    assert IN_ORDER in log
    assert not list((tmp_path / "splits" / "segments").glob("train-1.rows"))


def test_several_compressed_files_are_expanded_at_once(tmp_path):
    """The rows are more than the sample holds."""
    data = write_parts(tmp_path / "data", click_rows(90_000), 6, "part-{}.csv.gz")
    log = train_both_ways(data, tmp_path, "--label", "label", on=["--threads", 4])
    assert kept(tmp_path / "splits")["segments"] == 6
    assert IN_ORDER not in log
    # Only a pass in order sets this gauge.
    for way, passes in {"order": {"surveying", "reading"}, "splits": set()}.items():
        gauges = select(samples_in(tmp_path / way), "input_index")
        assert {sample["tags"]["stage"] for sample in gauges} == passes


def test_a_column_that_only_a_later_compressed_file_has_is_warned_of(rows, tmp_path):
    data = write_parts(tmp_path / "data", rows[:600], 5, "part-{}.csv.gz")
    write_parts(data, [[*row, "more"] for row in rows[:100]], 1, "z.csv.gz")
    log = train_both_ways(data, tmp_path, "--label", "label", on=["--threads", 4])
    assert 'column "more" of' in log


def test_the_coordinator_encodes_what_no_worker_can(cluster, rows, tmp_path):
    cluster.data, cluster.learning = write_parts(tmp_path / "data", rows[:600], 3), SMALL
    coordinator = cluster.train("--threads", 1, "--wait-for", 2)
    for _ in range(2):
        cluster.worker_elsewhere()
    coordinator.finish()
    assert taken(coordinator.log()) == (0, 0, 3)
    run(*train_words(cluster.data, tmp_path / "order", *SMALL))
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "order")


@pytest.mark.parametrize(
    "fault",
    [
        "worker killed",
        pytest.param("worker frozen", marks=SLOW),
        pytest.param("coordinator killed", marks=SLOW),
    ],
)
def test_a_fault_while_splits_are_encoded_changes_nothing(cluster, rows, tmp_path, fault):
    cluster.data, cluster.learning = write_parts(tmp_path / "data", rows[:600], 4), SMALL
    coordinator = cluster.train("--threads", 1, "--wait-for", 2, "--timeout", "10s")
    victim = cluster.worker()
    cluster.wait_for_members(servers=0, workers=1)
    freeze(victim.pid)  # It gets its split once the second worker has joined.
    cluster.worker()
    cluster.wait_for_status(lambda status: "works on a split" in str(status), "a split")
    if fault == "coordinator killed":
        coordinator.kill()
        coordinator.wait()
        coordinator = cluster.train("--threads", 1, "--workers", 2)
        thaw(victim.pid)
    elif fault == "worker killed":
        victim.kill()
    found = json.loads(coordinator.finish())
    assert found["leases_reissued"] > 0 or fault == "coordinator killed"
    assert taken(coordinator.log())[1:] == (4, 4)
    run(*train_words(cluster.data, tmp_path / "order", *SMALL))
    assert model_bytes(cluster.out) == model_bytes(tmp_path / "order")
    assert not list(cluster.out.rglob("split-*"))


def test_workers_get_the_whole_of_a_long_flag(rows, tmp_path):
    names = [*(f"{'unused' * 12}{at}" for at in range(70)), *rows[0]]
    for part in range(3):
        cells = rows[1 + 1000 * part :][:1000]
        write_csv(tmp_path / f"{part}.csv", [[0] * 70 + row for row in cells])
    flags = ["--label", "label", "--columns", ",".join(names)]
    assert taken(train_both_ways(tmp_path / "*.csv", tmp_path, *flags))[1:] == (3, 3)
