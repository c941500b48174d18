"""What the commands other than `recommend` do with a two-tower model."""

import json
import math

import pytest
from exported import assert_like_predict, open_graph
from harness import result, run, write_csv
from tastes import GENRES, ITEMS, NEW_ITEMS, USERS, items_of, read_table

HEADER = ["buyer_id", "sku"]


def scores_of(model, path, *flags):
    return read_table(run("predict", model.run, path, *flags).stdout)


def test_predict_gives_the_scores_of_recommend_and_zero_for_the_unknown(towers, tmp_path):
    pairs = [(user, *pair) for user, found in towers.recommend().items() for pair in found]
    pairs += [("stranger", "i9", 0), ("u1", "nothing", 0)][towers.has_times :]
    rows = write_csv(tmp_path / "rows.csv", [HEADER, *(pair[:2] for pair in pairs)])
    scored = scores_of(towers, rows)
    assert list(scored[0]) == ["score"]
    assert [float(row["score"]) for row in scored] == [pair[2] for pair in pairs]


def figures_from(lists, rows, top):
    """The weighted recall and NDCG of rows of a user, an item and a weight."""
    hits = gains = 0
    for user, item, weight in rows:
        if item in lists[user][:top]:
            hits += weight
            gains += weight / math.log2(2 + lists[user].index(item))
    total = sum(weight for _, _, weight in rows)
    return pytest.approx((hits / total, gains / total))


def test_eval_measures_the_lists_of_recommend_beside_the_popular_ones(towers, tmp_path):
    rows = [(user, item, 1 + i % 3) for i, (user, item) in enumerate(towers.last_items.items())]
    rows += [("stranger", "i20", 1), ("u1", "nothing", 1), ("u2", towers.histories["u2"][0], 1)]
    table = [[*HEADER, "w", "part"], *([*row, f"p{row[2]}"] for row in rows)]
    test = write_csv(tmp_path / "test.csv", table)
    users = sorted({user for user, _, _ in rows})
    asked = write_csv(tmp_path / "users.csv", [["buyer_id"], *([user] for user in users)])
    blank = write_csv(tmp_path / "blank.csv", [["buyer_id", "history"], *([u, ""] for u in users)])
    for flags, top in (([], 10), (["--top", 3, "--include-seen"], 3)):
        lists = {user: items_of(found) for user, found in towers.recommend(asked, *flags).items()}
        popular = {user: items_of(found) for user, found in towers.recommend(blank, *flags).items()}
        figures = result("eval", towers.run, test, *flags, "--weight", "w", "--by", "part")
        assert (figures["rows"], figures["top"]) == (len(rows), top)
        assert (figures["popular_rows"], figures["seen_rows"]) == (1, not flags)
        assert figures["unknown_item_rows"] == sum(row[1] not in towers.items for row in rows)
        for name, part in [(None, figures), *figures["segments"].items()]:
            own = [row for row in rows if name in (None, f"p{row[2]}")]
            assert (part["recall"], part["ndcg"]) == figures_from(lists, own, top)
            by_popularity = part["popularity_recall"], part["popularity_ndcg"]
            assert by_popularity == figures_from(popular, own, top)
        assert figures["recall"] > figures["popularity_recall"] > 0


def test_eval_says_why_rows_cannot_be_hits_and_refuses_flags_for_labels(plain_towers):
    events = plain_towers.run.parent / "events.csv"
    done = run("eval", plain_towers.run, events, "--json", "--threads", 3)
    assert "an item that their user has seen, which counts as a miss" in done.stderr
    assert json.loads(done.stdout)["recall"] == 0
    for flags in (["--group", "sku"], ["--positive", 1]):
        assert "is for a label" in run("eval", plain_towers.run, events, *flags, code=2).stderr


def test_importance_finds_the_history_and_the_columns_that_matter(towers, tmp_path):
    test = write_csv(tmp_path / "test.csv", [HEADER, *towers.last_items.items()])
    figures = result("eval", towers.run, test, "--importance", "--threads", 1)
    assert figures == result("eval", towers.run, test, "--importance", "--threads", 3)
    falls = figures["importance"]
    assert list(falls.values()) == sorted(falls.values(), reverse=True)
    assert figures["importance_rows"] == USERS
    if towers.has_times:
        assert set(falls) == {"history", "club", "age", "genre", "tags"}
        assert falls["genre"] > 3 * abs(falls["tags"])
        assert falls["history"] > 0.1
    else:
        assert falls == {"history": pytest.approx(figures["ndcg"], rel=0.35)}
    assert "NDCG falls" in run("eval", towers.run, test, "--importance").stdout


def test_contributions_add_up_to_the_score(towers, tmp_path):
    rows = [[f"u{1 + GENRES * i}", item] for i, item in enumerate(["i21", "i90", "new-a", "x"])]
    explained = scores_of(towers, write_csv(tmp_path / "rows.csv", [HEADER, *rows]), "--explain", 9)
    parts = []
    for row in explained:
        ranks = [name.removeprefix("column_") for name in row if name.startswith("column_")]
        parts.append({row[f"column_{k}"]: float(row[f"contribution_{k}"]) for k in ranks})
        assert sum(parts[-1].values()) == pytest.approx(float(row["score"]), abs=1e-5)
        assert (float(row["baseline"]), parts[-1]["buyer_id"]) == (0, 0)
    assert parts[0]["history"] > 0
    assert parts[0]["sku"] != 0
    assert not any(parts[3].values())
    if towers.has_times:  # A new item has only its columns.
        assert parts[2]["sku"] == 0
        assert parts[2]["genre"] > 0.05


def test_inspect_counts_what_the_model_recommends_from(towers):
    described = result("inspect", towers.run)
    assert (described["model"], described["index"]) == ("two-tower", None)
    assert (described["users"], described["items"]) == (USERS, len(towers.items))
    assert described["events"] == sum(map(len, towers.histories.values()))
    assert [output["name"] for output in described["outputs"]] == ["score"]
    history = {"name": "history", "kind": "sequence", "of": "sku", "optional": True}
    assert history in described["columns"]


def test_the_onnx_graph_scores_as_predict_does_and_needs_no_data(towers, tmp_path):
    run("export", towers.run, "--onnx", tmp_path / "model.onnx")
    plain = [item for item in ITEMS if "," not in item]
    histories = ["", "i21", "i21|i22|i21|nothing|i90", "['7', 'new-a']", "nothing", "|".join(plain)]
    items = ["i21", "7", "007", "", "nothing", *NEW_ITEMS[:1], 'the "best", by far']
    rows = [[u, i, h, "9"] for u in ("u1", "u8", "stranger", "") for i in items for h in histories]
    table = [[*HEADER, "history", "at"], *rows]
    assert_like_predict(open_graph(tmp_path / "model.onnx"), towers.run, table, tmp_path)
