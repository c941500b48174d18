"""/v1/score and /v1/rank give `predict`'s numbers, and say what is wrong with a request."""

import csv
import json

import pytest
from harness import ROOT, ZOO, result
from serving import HEADS, LARGEST_ID, SMALL, fit, fit_everything, make_rows, predicted, without

ROWS = make_rows(300, seed=2)  # More than the engine takes at once.
ROW = ROWS[0]


def check_ranking(server, context, candidates, **more):
    """Compares a ranking with the scores of the whole rows, and gives it."""
    whole = without(server.score([context | each for each in candidates]), "model")
    by = more.get("by", next(iter(whole)))
    ranking = server.json("/v1/rank", {"context": context, "candidates": candidates} | more)
    entries = ranking["ranking"]
    assert sorted(entry["index"] for entry in entries) == list(range(len(candidates)))
    assert entries == sorted(entries, key=lambda entry: (-entry["score"], entry["index"]))
    for key, name in {"score": by, **({n: n for n in whole} if len(whole) > 1 else {})}.items():
        expected = [whole[name][entry["index"]] for entry in entries]
        assert [entry[key] for entry in entries] == pytest.approx(expected, rel=1e-6, abs=1e-6)
    return entries


def only(keys, rows=ROWS):
    return [{key: row[key] for key in keys} for row in rows]


@pytest.mark.parametrize("kind", [name for name in ZOO if name != "two-tower"])
def test_every_model_scores_as_predict_does_and_ranks_alike(serve, tmp_path, kind):
    heads = HEADS if kind == "mmoe" else ("--label", "label", "--ignore", "bought,spent")
    sizes = {"lr": (), "fm": ("--dim", 4)}.get(kind, SMALL)
    model = fit_everything(tmp_path / "run", "--model", kind, *heads, *sizes)
    server = serve(model)
    expected = predicted(model, ROWS)
    assert len(set(next(iter(expected.values())))) > 250
    assert server.score(ROWS) == {"model": result("inspect", model)["checksum"], **expected}
    check_ranking(server, without(ROW, "item"), only(["item", "price"]))


def test_any_columns_may_be_the_candidates(serve, everything):
    server = serve(everything)
    for key in without(ROW, "label", "bought", "spent"):
        entries = check_ranking(server, ROWS[-1], only([key], ROWS[::15]))
        assert len({entry["score"] for entry in entries}) > 1, key
    check_ranking(server, {}, ROWS)
    check_ranking(server, ROW, [{}, {}])
    mixed = [{}, {"city": None}, {"history": [101, 102]}, {"user": "new", "item": "new"}]
    check_ranking(server, ROWS[-1], mixed)
    check_ranking(server, without(ROW, "time") | {"history": [103]}, mixed)


def test_several_heads_rank_by_the_first_or_by_the_one_that_is_named(serve, everything):
    server = serve(everything)
    first = check_ranking(server, ROW, only(["item"]))
    assert check_ranking(server, ROW, only(["item"]), by="spent_prediction") != first
    request = {"context": ROW, "candidates": only(["item"])}
    assert server.json("/v1/rank", request | {"top": 3})["ranking"] == first[:3]
    assert server.json("/v1/rank", request | {"top": 10**30})["ranking"] == first
    assert '"bought_probability"' in server.refusal("/v1/rank", request | {"by": "bought"})


def test_negative_predictions_of_a_target_are_in_order(serve, tmp_path):
    rows = [{"item": f"i{i % 9}", "gain": i % 9 - 4} for i in range(400)]
    model = fit(tmp_path / "run", "--target", "gain", "--model", "lr", rows=rows)
    server = serve(model)
    assert without(server.score(rows[:9]), "model") == predicted(model, rows[:9])
    entries = check_ranking(server, {}, rows[:9])
    assert entries[0]["score"] > 0 > entries[-2]["score"] > entries[-1]["score"]


def test_the_time_and_the_history_are_optional(serve, everything):
    server, seen = serve(everything), []
    untimed = without(ROW, "time")
    for row in [untimed, ROW, untimed | {"history": [101, "102"]}, untimed | {"history": []}]:
        seen.append(without(server.score([row]), "model"))
        assert seen[-1] == predicted(everything, [row])
    assert len({json.dumps(each) for each in seen}) == len(seen)


def test_a_row_may_be_spelled_in_many_ways(serve, plain):
    server = serve(plain)
    row = ROW | {"price": 7, "member": True, "tags": ["red", "😀"], "taste": [1, 2, 3]}
    row |= {"city": None, "device": LARGEST_ID, "item": 101}
    expected = server.score([row])
    for change in [
        {"price": "7.0", "member": 1, "item": 101.0, "device": str(LARGEST_ID)},
        {"member": "yes", "tags": "😀|red", "taste": "1|2|3", "city": float("nan")},
        {"tags": ["😀", None, "red"], "taste": ["1", 2.0, 3], "city": "", "item": " 101 "},
        {"other": {"deep": [[{"price": "\0\ud800"}]]}, "": 1, "price\0": 9, "x" * 99: 1},
        {f"key{i}": i for i in range(3000)},
    ]:
        assert server.score([change | row | change]) == expected
    assert server.score([{f" {key.upper()}": value for key, value in row.items()}]) == expected
    text = json.dumps({"rows": [row]}, ensure_ascii=False, indent="\t")
    assert server.json("/v1/score", text.encode("utf-8-sig")) == expected
    assert server.score([row | {"device": LARGEST_ID - 1}]) != expected
    assert server.score([])["probability"] == []
    assert server.json("/v1/rank", {"candidates": []})["ranking"] == []


def test_a_model_of_the_first_release_is_served(serve):
    stored = ROOT / "tests/compat/format-1"
    with open(stored / "clicks.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = predicted(stored / "deepfm", rows)["probability"]
    server = serve(stored / "deepfm/model.safetensors")
    assert server.score(rows)["probability"] == expected
    listed = [{k: v.split("|") if "|" in v else v for k, v in row.items()} for row in rows]
    assert listed != rows
    assert server.score(listed)["probability"] == expected


def test_a_wrong_cell_is_named_with_its_row(serve, plain):
    server = serve(plain)
    for column, value, cause in [
        ("price", "dear", "expected a number"),
        ("price", [1], "expected one value"),
        ("city", {"a": 1}, "expected one value"),
        ("city", "a\0b", "NUL"),
        ("city", "\ud800", "not UTF-8"),
        ("city", "x" * (1 << 20) + "x", "longer than the limit"),
        ("tags", [["a"]], "cannot hold arrays"),
        ("tags", {}, "expected an array"),
        ("taste", [1, 2], "length 3"),
        ("taste", [1, None, 3], "value 2"),
        ("time", "soon", "a date or time"),
        ("Price", 1, "given twice"),
    ]:
        bad, named = ROW | {column: value}, f'column "{column.lower()}": '
        for path, request, place in [
            ("/v1/score", {"rows": [bad]}, "row 1"),
            ("/v1/score", {"rows": [ROW, bad]}, "row 2"),
            ("/v1/rank", {"context": bad, "candidates": [{}]}, "the context"),
            ("/v1/rank", {"context": ROW, "candidates": [{}, bad]}, "candidate 2 (index 1)"),
        ]:
            message = server.refusal(path, request)
            assert message.startswith(f"{place}, {named}")
            assert cause in message
    lacking = without(ROW, "city")
    assert 'row 2, column "city": it is absent' in server.refusal(
        "/v1/score", {"rows": [ROW, lacking]}
    )
    assert '(index 1), column "city": it is absent' in server.refusal(
        "/v1/rank", {"context": lacking, "candidates": [{"city": "Oslo"}, {}]}
    )


def test_a_body_of_the_wrong_form_is_refused(serve, plain):
    server = serve(plain)
    for text in [
        *[b"", b"{", b'{"rows":[]}x', b'{"rows":[],}', b"{'rows':[]}", b'{"rows" []}', b"\xff"],
        *[b"[1,]", b"[1 2]", b"[01]", b"[1.]", b"[1e]", b"[-]", b"[+1]", b"[tru]", b"[]\0"],
        *[b'["a', b'["a\\', b'["\\x"]', b'["\\u12"]', b'["\n"]'],
    ]:
        assert "not JSON" in server.refusal("/v1/score", text), text
    for body in [[], {}, {"rows": {}}, b"null"]:
        assert 'no array "rows"' in server.refusal("/v1/score", body)
    assert "row 1, expected an object" in server.refusal("/v1/score", {"rows": [[1]]})
    assert "the context" in server.refusal("/v1/rank", {"context": 1, "candidates": []})
    for top in [0, -1, 1.5, "3", True]:
        assert '"top"' in server.refusal("/v1/rank", {"candidates": [], "top": top})
