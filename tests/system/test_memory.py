"""A model that cannot fit is refused with an estimate, and the estimate can be trusted."""

import re

import pytest
from harness import run, train, write_csv
from runs import EVERY_ROW, snapshot, train_words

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
    assert "for 60,000 ids" in run(*words, "--threads", 2, code=1).stderr
    assert snapshot(tmp_path / "run") == {}
