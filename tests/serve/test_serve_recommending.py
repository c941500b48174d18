"""What `muster serve` does with a two-tower model."""

import json

from harness import ROOT, run, write_csv
from serving import install, predicted
from tastes import read_lists

ROUTE = "/v1/recommend"


def pairs_of(reply):
    return [(entry["item"], entry["score"]) for entry in reply["items"]]


def test_recommendations_are_those_of_the_command(serve, towers, tmp_path):
    server = serve(towers.run)
    stored = towers.recommend("--top", 1000)
    for user in ("u0", "u1", "u77"):
        reply = server.json(ROUTE, {"user": user})
        assert (reply["model"], reply["popular"]) == (server.first_id, False)
        assert pairs_of(reply) == stored[user][:10]
        assert pairs_of(server.json(ROUTE, {"user": user, "top": 10_000})) == stored[user]

    asked = {"u1": ["i50", 7, "東京"], "stranger": ["i50"], "": ["i30", "i31"], "u2": [], "x": []}
    rows = [[user, json.dumps(history)] for user, history in asked.items()]
    users = write_csv(tmp_path / "users.csv", [["buyer_id", "history"], *rows])
    for flags in ([], ["--include-seen"]):
        lists = towers.recommend(users, "--top", 4, *flags)
        for user, history in asked.items():
            body = {"user": user or None, "history": history, "top": 4, "include_seen": bool(flags)}
            reply = server.json(ROUTE, body)
            assert (pairs_of(reply), reply["popular"]) == (lists[user], not history)
    assert server.metrics()["muster_popular_lists_total"] == 4
    as_text = server.json(ROUTE, {"history": "i30|i31"})
    assert as_text == server.json(ROUTE, {"history": ["i30", None, "i31"]})
    assert pairs_of(server.json(ROUTE, {"like": 7})) == towers.recommend("--like", "7")[None]


def test_scores_ranks_and_tensors_are_those_of_predict(serve, towers):
    server = serve(towers.run, "--name", "m")
    items = [*towers.items, "nothing"]
    for context in ({"buyer_id": "u1"}, {"buyer_id": "u1", "history": ["i50", "i51"], "at": 2}):
        rows = [context | {"sku": item} for item in items]
        expected = predicted(towers.run, rows)["score"]
        assert server.score(rows)["score"] == expected
        body = {"context": context, "candidates": [{"sku": item} for item in items]}
        ranking = server.json("/v1/rank", body)["ranking"]
        assert {entry["index"]: entry["score"] for entry in ranking} == dict(enumerate(expected))

    tensor = {"datatype": "BYTES", "shape": [2]}
    inputs = [{"name": "buyer_id", "data": ["u1", "u2"]}, {"name": "sku", "data": ["i21", "i21"]}]
    reply = server.json("/v2/models/m/infer", {"inputs": [tensor | each for each in inputs]})
    rows = [{"buyer_id": user, "sku": "i21"} for user in ("u1", "u2")]
    (output,) = reply["outputs"]
    assert {output["name"]: output["data"]} == predicted(towers.run, rows)


def test_a_wrong_request_is_named(serve, plain_towers):
    server = serve(plain_towers.run)
    for body, message in [
        ({}, 'needs "user", "history" or both'),
        ([], 'needs "user", "history" or both'),
        ({"user": "u1", "like": "i9"}, 'or else "like"'),
        ({"user": ["u1"]}, '"user" must be a string or a number'),
        ({"user": "u\0"}, "the user is not UTF-8 text, or holds a NUL"),
        ({"user": "u" * (2**20 + 1)}, "the user is longer than the limit"),
        ({"history": {"a": 1}}, '"history" must be an array'),
        ({"history": ["i9", ["i8"], "i7"]}, 'each item of "history" must be'),
        ({"history": ["i9"] * 10_001}, "at most 10,000 items"),
        ({"user": "u1", "top": 0}, '"top" must be a whole number from 1 to 10,000'),
        ({"user": "u1", "top": 10_001}, '"top" must be'),
        ({"user": "u1", "include_seen": "yes"}, '"include_seen" must be true or false'),
        ({"like": "nothing"}, 'the model has no item "nothing"'),
    ]:
        assert message in server.refusal(ROUTE, body)
    assert len(server.json(ROUTE, {"history": ["i9"] * 10_000})["items"]) == 10


def test_a_ranking_model_has_no_such_route(serve, plain):
    server = serve(plain)
    assert "only a two-tower model" in server.refusal(ROUTE, {"user": "u1"}, code=404)
    assert ROUTE not in server.json("/openapi.json")["paths"]


def test_a_new_model_takes_over_unless_it_cannot_recommend(
    serve, plain_towers, timed_towers, plain, tmp_path
):
    server = serve(install(plain_towers.run, tmp_path / "live"))
    install(plain, tmp_path / "live")
    server.wait_for_log("warning")
    assert pairs_of(server.json(ROUTE, {"user": "u1"})) == plain_towers.recommend()["u1"]
    install(timed_towers.run, tmp_path / "live")
    server.wait_for_log("now serving")
    assert pairs_of(server.json(ROUTE, {"user": "u1"})) == timed_towers.recommend()["u1"]


def test_the_index_is_used_unless_the_server_is_exact(serve):
    model = ROOT / "tests/compat/towers-2/indexed.safetensors"
    for flags in ([], ["--exact"]):
        server = serve(model, *flags)
        for user, found in read_lists(run("recommend", model, "--top", 2, *flags).stdout).items():
            assert pairs_of(server.json(ROUTE, {"user": user, "top": 2})) == found
