"""What `muster export` writes, says and refuses. test_export_parity.py has the graph's numbers."""

import csv
import json
import math
import resource
import shutil

import numpy as np
import pytest
import safetensors.numpy
import xxhash
from exported import assert_like_predict, open_graph, run_graph
from harness import ROOT, click_rows, model_bytes, result, run, train, write_csv

import onnx

COMPAT = ROOT / "tests" / "compat"
SMALL = ["--epochs", 2, "--batch", 32, "--dim", 4, "--holdout", 0, "--threads", 1]


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """A run, its data, and the rows of that."""
    place, rows = tmp_path_factory.mktemp("clicks"), click_rows(500)
    for row, city in zip(rows[1:], ["=1+1", ' Bø, "Vik" ', "7.0", "TRUE"], strict=False):
        row[3] = city
    data = write_csv(place / "clicks.csv", rows)
    train(data, place / "run", *SMALL)
    return place / "run", data, rows


def export_new(directory, rows, *flags):
    """Trains on the rows, and gives the graph's session and the command's messages."""
    data, graph = write_csv(directory / "data.csv", rows), directory / "model.onnx"
    train(data, directory / "run", *SMALL, *flags)
    messages = run("export", directory / "run", data, "--onnx", graph).stderr
    return open_graph(graph), messages


def test_the_graph_has_an_input_for_each_column_and_standard_operators(clicks, tmp_path):
    model, data, rows = clicks
    done = run("export", model, data, "--onnx", tmp_path / "a.onnx")
    session, stored = open_graph(tmp_path / "a.onnx"), onnx.load(tmp_path / "a.onnx")
    texts, numbers = ("tensor(string)", ["N"]), ("tensor(float)", ["N"])
    assert {each.name: (each.type, each.shape) for each in session.get_inputs()} == {
        "user": texts,
        "item": texts,
        "city": texts,
        "price": numbers,
        "visits": numbers,
    }
    assert [(each.name, each.shape) for each in session.get_outputs()] == [("probability", ["N"])]
    assert {node.domain for node in stored.graph.node} == {"", "ai.onnx.ml"}
    assert "trim each string" in stored.doc_string
    assert "trim each string" in done.stderr
    assert "(100.0%)" in done.stderr
    # The data's own spellings work untrimmed, and so do their plain forms.
    plain = [["0", "u1", "i1", city, "3", "1"] for city in ('Bø, "Vik"', "7", "true")]
    assert_like_predict(session, model, rows + plain, tmp_path)

    run("export", model, data, "--onnx", tmp_path / "b.onnx", "--threads", 3)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_ids_that_the_data_lacks_are_counted_and_scored_as_unknown(clicks, tmp_path):
    model, _, rows = clicks
    part, graph = write_csv(tmp_path / "part.csv", rows[:101]), tmp_path / "part.onnx"
    done = run("export", model, part, "--onnx", graph, "--json")
    figures = json.loads(done.stdout)
    absent = [{row[i] for row in rows} - {row[i] for row in rows[:101]} for i in (1, 2, 3)]
    assert figures["ids"] - figures["found_ids"] == sum(map(len, absent)) > 0
    assert figures["found_share"] == pytest.approx(figures["found_ids"] / figures["ids"])
    assert "give all the data" in done.stderr
    users = [min(absent[0]), "never seen", rows[1][1]]
    table = [rows[0], *(["0", user, *rows[1][2:]] for user in users)]
    left_out, unknown, found = run_graph(open_graph(graph), table)["probability"]
    assert left_out == unknown != found


@pytest.mark.parametrize(
    "model",
    [
        *(COMPAT / "format-1" / name for name in ("lr", "fm", "deepfm")),
        *(COMPAT / "model-2" / f"{name}.safetensors" for name in ("dcn", "dlrm", "wide-deep")),
    ],
    ids=lambda model: model.stem,
)
def test_stored_models_export(model, tmp_path):
    data = COMPAT / "format-1" / "clicks.csv"
    run("export", model, data, "--onnx", tmp_path / "old.onnx")
    with open(data, newline="", encoding="utf-8") as file:
        assert_like_predict(open_graph(tmp_path / "old.onnx"), model, [*csv.reader(file)], tmp_path)


def test_a_model_replaces_an_earlier_copy_but_not_the_model_of_a_run(tmp_path):
    copy = tmp_path / "model.safetensors"
    for name in ("dcn", "dlrm"):
        wanted = result("export", COMPAT / f"model-2/{name}.safetensors", "--safetensors", copy)
        assert result("inspect", copy)["checksum"] == wanted["checksum"]
    trained = shutil.copytree(COMPAT / "format-1/lr", tmp_path / "lr") / "model.safetensors"
    assert "files of the run" in run("export", copy, "--safetensors", trained, code=2).stderr


def test_a_cell_that_the_graph_cannot_read_gives_nan_for_its_row_alone(tmp_path):
    header, *rows = click_rows(200)
    rows = [
        [*row, f"2030-01-{1 + i % 28:02} {i % 24:02}:00", f"{i % 3}|0.5", f"t{i % 5}|t9"]
        for i, row in enumerate(rows)
    ]
    header += ["when", "place", "tags"]
    session, messages = export_new(
        tmp_path, [header, *rows], "--vector", "place", "--multi", "tags"
    )
    assert 'give "when" in UTC' in messages
    wrong = {6: ["31/01/2030", "2030-13-01"], 7: ["1", "1|2|3", "1|x", "[1, 2"], 8: ["(t1, t9)"]}
    table = [header, rows[0]]
    for column, cells in wrong.items():
        table += [[*rows[0][:column], cell, *rows[0][column + 1 :]] for cell in cells]
    good, *others = run_graph(session, table)["probability"]
    assert 0 < good < 1
    assert all(map(math.isnan, others))


def test_spaces_within_the_quotes_of_a_list_are_trimmed_as_predict_does(tmp_path):
    """Python makes such lists of "a, b".split(",")."""
    rows = [["label", "tags"], *([i % 2, f"t{i % 3}, u{i % 2} , ".split(",")] for i in range(200))]
    rows = [[label, str(tags)] for label, tags in rows]
    session, _ = export_new(tmp_path, rows, "--multi", "tags")
    assert_like_predict(session, tmp_path / "run", rows, tmp_path)


def test_numbers_that_a_float32_cannot_tell_apart_are_named(tmp_path):
    rows = [["label", "code"], *([i % 2, 20300100 + i % 8] for i in range(200))]
    _, messages = export_new(tmp_path, rows, "--numeric", "code")
    assert 'column "code" has numbers that a float32 cannot tell apart' in messages


@pytest.mark.parametrize("per_second", [1, 10**9], ids=["seconds", "nanoseconds"])
def test_a_column_of_counts_since_1970_is_read_as_times(tmp_path, per_second):
    """Each is the last count of its hour, which in nanoseconds a double would round to the next."""
    counts = [(530_000 + i) * 3600 * per_second - 1 for i in range(200)]
    rows = [["label", "timestamp"], *([i % 2, count] for i, count in enumerate(counts))]
    session, messages = export_new(tmp_path, rows)
    assert "a count since 1970" in messages
    assert_like_predict(session, tmp_path / "run", rows, tmp_path)
    refused = [["timestamp"], ["20300131"], ["20300131100000"], ["9" * 19]]
    assert np.isnan(run_graph(session, refused)["probability"]).all()


@pytest.mark.parametrize("flags", [[], ["--model", "trees"]], ids=str)
def test_dates_of_many_days_give_their_period(tmp_path, flags):
    days = [f"{1950 + i // 10}-01-{1 + i % 10:02}" for i in range(500)]
    rows = [["label", "born"], *([int(i > 200), day] for i, day in enumerate(days))]
    data, graph = write_csv(tmp_path / "born.csv", rows), tmp_path / "model.onnx"
    train(data, tmp_path / "run", *flags)
    run("export", tmp_path / "run", data, "--onnx", graph)
    session = open_graph(graph)
    assert_like_predict(session, tmp_path / "run", [*rows, [0, "2100-01-01"], [0, ""]], tmp_path)


def test_a_column_may_have_the_name_of_an_output(tmp_path):
    rows = click_rows(200)
    rows[0][4] = "probability"
    session, messages = export_new(tmp_path, rows)
    assert 'input is "probability input"' in messages
    assert_like_predict(session, tmp_path / "run", rows, tmp_path)


def test_a_stored_history_comes_from_the_caller_and_side_ids_from_their_file(tmp_path):
    header, *rows = click_rows(200)
    rows = [[*header, "when"], *([*row, 1_900_000_000 + i] for i, row in enumerate(rows))]
    table = [["item", "genre"], *([f"i{i}", f"g{i % 4}"] for i in range(120))]
    items = write_csv(tmp_path / "items.csv", table)
    flags = ["--user", "user", "--item", "item", "--time", "when", "--items", items]
    session, messages = export_new(tmp_path, rows, *flags)
    assert "history" in [each.name for each in session.get_inputs()]
    assert "does not hold the histories that the model stores" in messages
    assert f"{len({row[2] for row in rows[1:]})} of the 120 rows" in messages

    words = ["export", tmp_path / "run", tmp_path / "data.csv", "--items", items]
    assert "120 rows" not in run(*words, "--embeddings", tmp_path / "out.csv").stderr
    assert {value for column, value in read_vectors(tmp_path / "out.csv") if column == "genre"} == {
        f"g{i}" for i in range(4)
    }
    assert "is also an input" in run(*words, "--onnx", items, code=2).stderr


def read_vectors(path):
    with open(path, newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["column", "value", "vector"]
    vectors = {(column, value): json.loads(vector) for column, value, vector in rows}
    assert len(vectors) == len(rows)
    return vectors


def test_embeddings_are_the_models_own_under_the_users_spellings(clicks, tmp_path):
    model, data, rows = clicks
    done = run("export", model, data, "--embeddings", tmp_path / "out.csv", "--json")
    vectors = read_vectors(tmp_path / "out.csv")
    assert vectors.keys() == {(rows[0][i], row[i].strip()) for row in rows[1:] for i in (1, 2, 3)}
    assert json.loads(done.stdout)["embeddings"] == len(vectors)
    tensors = safetensors.numpy.load(model_bytes(model))
    weights = dict(zip(tensors["ids.keys"].tolist(), tensors["ids.weights"], strict=True))
    for (column, value), vector in vectors.items():
        hashed = {"7.0": "7", "TRUE": "true"}.get(value, value).encode()
        key = xxhash.xxh3_64_intdigest(hashed, xxhash.xxh3_64_intdigest(column.encode()))
        assert np.array_equal(np.array(vector, np.float32), weights[key][1:])

    assert "would run 1 of the cells as formulas" in done.stderr
    done = run("export", model, data, "--embeddings", tmp_path / "out.csv", "--escape-formulas")
    assert "formulas" not in done.stderr
    assert read_vectors(tmp_path / "out.csv").keys() ^ vectors.keys() == {
        ("city", "=1+1"),
        ("city", "'=1+1"),
    }


def test_what_cannot_be_exported_is_refused_by_name(clicks, tmp_path):
    model, data, rows = clicks
    old, out = COMPAT / "format-1", tmp_path / "out"
    out.write_text("earlier")
    empty = write_csv(tmp_path / "empty.csv", rows[:1])
    narrow = write_csv(tmp_path / "narrow.csv", [row[:-1] for row in rows])
    before = data.read_bytes(), model_bytes(model)
    for words, cause in [
        ([model, data], "--onnx FILE, --embeddings FILE or"),
        ([model, data, "--onnx", "-"], "the name of a file"),
        ([old / "guest.run", old / "guest.joined", "--onnx", out], "half of two parties' model"),
        ([old / "lr", old / "clicks.csv", "--embeddings", out], "has no embeddings"),
        ([model, data, "--onnx", out, "--users", data], "trained without --users"),
        ([model, data, "--onnx", out, "--embeddings", out], "name the same file"),
        ([model, empty, "--onnx", out], "has no rows"),
        ([model, narrow, "--onnx", out], 'no column "visits"'),
        ([model, data, "--onnx", data], "is also an input"),
        ([model, data, "--embeddings", model / "model.safetensors"], "is also an input"),
        ([model, data, "--onnx", model / "metrics.jsonl"], "one of the files of the run"),
    ]:
        assert cause in run("export", *words, code=2).stderr
    assert out.read_text() == "earlier"
    assert (data.read_bytes(), model_bytes(model)) == before


@pytest.mark.parametrize("flag", ["--onnx", "--embeddings"])
def test_a_write_that_fails_leaves_the_earlier_file(clicks, flag, tmp_path):
    model, data, _ = clicks
    out = tmp_path / "out"
    out.write_text("earlier")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    assert (
        "cannot write"
        in run("export", model, data, flag, out, code=1, preexec_fn=limit_files).stderr
    )
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out", "earlier")]
    assert result("export", model, data, flag, out)["rows"] == 500
    assert out.stat().st_size > 4096
