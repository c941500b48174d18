"""What the report says about the model. tests/services/test_page.py looks at it in a browser."""

import numpy as np
import pandas as pd
import pytest
from harness import result, train, write_csv
from watching import (
    EVENTS,
    HEADS,
    MARKUP,
    PRIVATE,
    check_documented,
    own_file,
    report_state,
    samples_in,
    write_events,
    write_heads,
)

FLAGS = [*HEADS, "--dim", 4, "--hidden", "8", "--batch", 64, "--epochs", 4]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run, and its validation rows."""
    place = tmp_path_factory.mktemp("heads")
    data, valid = write_heads(place / "train.csv", 1), write_heads(place / "valid.csv", 2)
    result("train", data, "--valid", valid, "--out", place / "run", *FLAGS)
    return place / "run", valid


def test_every_head_has_the_figures_of_eval_and_of_guessing(trained):
    out, valid = trained
    best, frame = report_state(out)["plots"], pd.read_csv(valid)
    heads = {each["head"]: each for each in [best, *best["other_heads"]]}
    assert list(heads) == ["label", MARKUP, "spent"]
    for name, figures in result("eval", out, valid)["heads"].items():
        assert {key: heads[name][key] for key in figures} == pytest.approx(figures, rel=1e-4)
        assert heads[name]["mean"] == pytest.approx(frame[name].mean())
        assert np.corrcoef(heads[name]["predicted"], heads[name]["observed"])[0, 1] > 0.7
    assert heads["spent"]["deviation"] == pytest.approx(frame["spent"].std(ddof=0))


def test_importance_is_that_of_the_best_step_and_agrees_with_eval(trained):
    out, valid = trained
    state = report_state(out)
    shown, expected = state["importance"], result("eval", out, valid, "--importance")["importance"]
    assert shown["step"] == state["result"]["best_step"]
    assert shown["names"][:2] == list(expected)[:2] == ["strong", "weak"]
    assert dict(zip(shown["names"], shown["rises"], strict=True)) == pytest.approx(
        expected, rel=0.15, abs=0.02
    )


def test_importance_is_from_before_the_last_pass_and_the_same_on_a_cluster(trained, tmp_path):
    found = []
    for name, layout in [("threads", []), ("cluster", ["--workers", 2, "--servers", 1])]:
        done = result("train", trained[1], "--out", tmp_path / name, *FLAGS, *layout)
        assert done["last_pass_rows"] > 0
        found.append(report_state(tmp_path / name)["importance"])
    assert found[0] == found[1]
    # Each row has a serial of its own, which matters only once the row has been learned.
    assert found[0]["rises"][found[0]["names"].index("serial")] == 0


def test_two_towers_have_their_best_ranking_beside_popularity(tmp_path):
    data, out = write_events(tmp_path / "events.csv"), tmp_path / "run"
    done = result("train", data, "--out", out, *EVENTS, "--epochs", 3)
    state = report_state(out)
    keys = ["valid_recall", "valid_ndcg", "popularity_recall", "popularity_ndcg"]
    assert state["plots"]["retrieval"] == pytest.approx({key: done[key] for key in keys})
    assert state["plots"]["rows"] > 0
    assert [done["best_step"], pytest.approx(done["valid_ndcg"])] in state["curves"]["valid_ndcg"]
    check_documented(samples_in(out))


def test_advice_about_columns_reaches_the_page_without_cells(trained):
    out, _ = trained
    advice = {it["name"]: it.get("advice") for it in report_state(out)["schema"]["columns"]}
    assert advice["tags"] == 'cells hold "…": if they are lists, use --multi'
    assert "consider --ignore" in advice["serial"]
    assert advice["strong"] is None
    assert PRIVATE not in own_file(out, "report.html").read_text()


def test_a_warning_about_a_column_reaches_the_page_without_cells(tmp_path):
    def table(name, spell):
        rows = ([i % 2, spell(f"{PRIVATE}{'abc'[i % 3]}")] for i in range(600))
        return write_csv(tmp_path / name, [["label", "city"], *rows])

    train(table("a.csv", str), tmp_path / "run", "--valid", table("b.csv", str.upper))
    assert report_state(tmp_path / "run")["column_warnings"] == [
        ["city", "has unknown values in 100% of the rows …"]
    ]
    assert PRIVATE not in own_file(tmp_path / "run", "report.html").read_text().lower()
