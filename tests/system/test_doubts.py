"""A run that would quietly be useless, or not what was meant, says so."""

import pytest
from harness import click_rows, run, write_csv
from runs import train_words

ROWS = click_rows(2000)
QUICK = ["--model", "lr", "--max-steps", 2]


@pytest.mark.parametrize(
    ("rows", "flags", "warning"),
    [
        (ROWS, ["--min-count", 100_000], "the model has no ids"),
        (ROWS, ["--holdout", 1e-9], "the holdout has no rows"),
        ([ROWS[0], *sorted(ROWS[1:])], ["--holdout-last", 0.1], "every validation row is positive"),
        (ROWS, ["--valid", "data.csv"], "data.csv is both trained and validated on"),
    ],
    ids=["no ids", "empty holdout", "one class", "same file"],
)
def test_a_doubtful_run_warns(tmp_path, rows, flags, warning):
    write_csv(tmp_path / "data.csv", rows)
    done = run(*train_words("data.csv", "run", *QUICK, *flags), cwd=tmp_path)
    assert f"warning: {warning}" in done.stderr


def test_a_glob_after_valid_is_not_taken_for_training_data(clicks, tmp_path):
    words = train_words(clicks, tmp_path / "run", "--valid", "a.csv", "b.csv")
    assert "--valid takes one path, and b.csv follows it" in run(*words, code=2).stderr


def test_a_column_that_the_sample_hardly_meets_is_marked(tmp_path):
    rows = [[i % 2, i % 7, i / 3 if i % 10_000 == 0 else ""] for i in range(100_000)]
    data = write_csv(tmp_path / "data.csv", [["label", "day", "amount"], *rows])
    table = run(*train_words(data, tmp_path / "run", *QUICK)).stderr.splitlines()
    assert [line.split()[1] for line in table if "too rarely filled" in line] == ["amount"]


@pytest.mark.parametrize(
    ("values", "is_marked"),
    [
        (["Évora", "ÉVORA"], True),
        (["New York", "New  York"], True),
        (["True", "true", "7", "7.0", "x"], False),
    ],
)
def test_values_that_differ_only_by_case_or_spacing_are_marked(tmp_path, values, is_marked):
    rows = [[i % 2, values[i % len(values)]] for i in range(60)]
    data = write_csv(tmp_path / "data.csv", [["label", "city"], *rows])
    table = run(*train_words(data, tmp_path / "run", *QUICK)).stderr
    assert ("! city" in table) == (f'"{values[0]}" and "{values[1]}" are two' in table) == is_marked


def test_long_rows_that_cluster_count_in_full_against_max_memory(tmp_path):
    long = "|".join(map(str, range(4000)))
    rows = [[i % 2, long if i >= 100_000 else "a"] for i in range(101_000)]
    data = write_csv(tmp_path / "data.csv", [["label", "tags"], *rows])
    flags = ["--multi", "tags", "--no-shuffle", "--threads", 2, "--max-memory", "80M", *QUICK]
    assert (
        "--max-memory is 80 MiB" in run(*train_words(data, tmp_path / "run", *flags), code=1).stderr
    )
