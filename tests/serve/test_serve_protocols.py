"""The Open Inference Protocol and the OpenAPI description, also as outside clients see them."""

import json
import struct
import subprocess

import numpy as np
import pytest
from harness import DEADLINE_S, ROOT
from serving import cell, make_rows, predicted

ROWS = make_rows(40, seed=2)
CLIENTS = ROOT / "build-clients/bin"
INFER = "/v2/models/ranker/infer"


def columns_of(server):
    """The values of ROWS for each of the model's inputs that they have, and its datatype."""
    found = {}
    for each in server.json("/v2/models/ranker")["inputs"]:
        name, datatype = each["name"], each["datatype"]
        if name in ROWS[0]:
            values = [row[name] for row in ROWS]
            is_number = datatype == "FP32"
            spelled = np.array(values, "f4").tolist() if is_number else list(map(cell, values))
            found[name] = (datatype, spelled)
    return found


def tensors(columns):
    return [
        {"name": name, "datatype": datatype, "shape": list(np.shape(values)), "data": values}
        for name, (datatype, values) in columns.items()
    ]


def packed(datatype, values):
    if datatype == "BYTES":
        return b"".join(struct.pack("<I", len(text.encode())) + text.encode() for text in values)
    return np.array(values, datatype.lower().replace("fp", "float")).tobytes()


def binary_request(columns, **more):
    parts = [packed(*column) for column in columns.values()]
    inputs = tensors(columns)
    for tensor, part in zip(inputs, parts, strict=True):
        del tensor["data"]
        tensor["parameters"] = {"binary_data_size": len(part)}
    head = json.dumps({"inputs": inputs} | more).encode()
    return head + b"".join(parts), {"Inference-Header-Content-Length": str(len(head))}


def outputs_of(reply):
    return {output["name"]: output["data"] for output in reply["outputs"]}


def test_the_routes_that_describe_the_server_and_the_model(serve, everything):
    server = serve(everything, "--name", "ranker")
    assert server.json("/v2")["name"] == "muster"
    assert server.json("/v2/health/live") == {"live": True}
    described = server.json("/v2/models/ranker")
    assert server.json(f"/v2/models/ranker/versions/{server.first_id}") == described
    assert described["versions"] == [server.first_id]
    inputs = {each.pop("name"): each for each in described["inputs"]}
    assert inputs["price"] == {"datatype": "FP32", "shape": [-1]}
    assert inputs["tags"] == inputs["item"] == {"datatype": "BYTES", "shape": [-1]}
    assert [name for name in inputs if inputs[name].get("optional")] == ["time", "history"]
    assert [each["name"] for each in described["outputs"]] == list(predicted(everything, ROWS))
    assert server.json("/v2/models/ranker/ready") == {"name": "ranker", "ready": True}
    for path in ["/v2/models/other", "/v2/models/rank/ready", "/v2/models/ranker/versions/0/ready"]:
        assert 'only the model "ranker"' in server.refusal(path, None, 404)


def test_tensors_of_any_datatype_give_the_scores_of_predict(serve, everything):
    server = serve(everything, "--name", "ranker")
    expected, usual = predicted(everything, ROWS), columns_of(server)
    types = {"device": "UINT64", "item": "INT16", "member": "BOOL", "taste": "FP64"}
    typed = usual | {key: (name, [row[key] for row in ROWS]) for key, name in types.items()}
    typed |= {"user": ("BYTES", [[row["user"]] for row in ROWS]), "other": ("INT8", [-1] * 40)}
    for columns in (usual, typed):
        reply = server.json(INFER, {"id": 'a"b', "inputs": tensors(columns)})
        assert (reply["id"], reply["model_version"]) == ('a"b', server.first_id)
        assert outputs_of(reply) == expected
        body, headers = binary_request(columns | {"user": usual["user"]})
        assert outputs_of(server.json(INFER, body, headers=headers)) == expected

    body, headers = binary_request(usual | {"price": ("INT8", [-3] * 40)})
    assert outputs_of(server.json(INFER, body, headers=headers)) == predicted(
        everything, [row | {"price": -3} for row in ROWS]
    )
    wanted = [{"name": "spent_prediction", "parameters": {"binary_data": True}}]
    reply = server.ask(INFER, *binary_request(usual, outputs=wanted))
    size = int(reply.headers["Inference-Header-Content-Length"])
    assert json.loads(reply.body[:size])["outputs"][0]["parameters"] == {"binary_data_size": 160}
    assert reply.body[size:] == packed("FP32", expected["spent_prediction"])


def test_a_wrong_tensor_is_named(serve, plain):
    server = serve(plain, "--name", "ranker")
    columns = columns_of(server)
    good = tensors(columns)
    others = [each for each in good if each["name"] != "price"]
    price = {"name": "price", "datatype": "FP32", "shape": [40], "data": [1] * 40}
    for change, cause in [
        ({"data": [1] * 39}, "does not fit"),
        ({"data": [1] * 41}, "does not fit"),
        ({"data": [1] * 40 + [{}]}, "does not fit"),
        ({"data": None}, 'no array "data"'),
        ({"shape": [39]}, "has 39 rows"),
        ({"shape": [-1]}, '"shape"'),
        ({"shape": [40, 2]}, "no list"),
        ({"datatype": "FP16"}, '"datatype"'),
        ({"name": "cost"}, "no input has this name"),
        ({"data": [1] * 39 + ["dear"]}, "row 40, "),
        ({"parameters": {"binary_data_size": 160}}, "binary_data_size"),
    ]:
        message = server.refusal(INFER, {"inputs": [*others, price | change]})
        assert '"price"' in message
        assert cause in message
    assert "given twice" in server.refusal(INFER, {"inputs": [*good, price]})
    assert "limit" in server.refusal(INFER, {"inputs": [price | {"shape": [10**18]}]})
    assert "output 1" in server.refusal(INFER, {"inputs": good, "outputs": [{"name": "x"}]})
    body, headers = binary_request(columns)
    assert "no input" in server.refusal(INFER, body + b"x", headers=headers)
    assert "binary_data_size" in server.refusal(INFER, body[:-1], headers=headers)
    assert "at most" in server.refusal(INFER, body[:9], headers=headers)


def test_each_route_of_the_description_answers_its_example(serve, everything):
    server = serve(everything)
    described = server.json("/openapi.json")
    row = described["components"]["schemas"]["Row"]
    assert set(row["properties"]) - set(row["required"]) == {"time", "history"}
    assert {"/v1/score", "/v1/rank", "/v2/models/everything/infer"} < set(described["paths"])
    for path, item in described["paths"].items():
        content = item["post"]["requestBody"]["content"] if "post" in item else {}
        example = content.get("application/json", {}).get("example")
        assert server.ask(path, example).status == 200, path


def run_client(*words, **keywords):
    subprocess.run(["flock", ROOT / "scripts", ROOT / "scripts/setup-clients"], check=True)
    done = subprocess.run(
        [CLIENTS / words[0], *words[1:]],
        capture_output=True,
        text=True,
        timeout=5 * DEADLINE_S,
        **keywords,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_tritonclient_with_binary_and_json_tensors(serve, everything):
    server = serve(everything, "--name", "ranker")
    columns = {name: values for name, (_, values) in columns_of(server).items()}
    script, address = ROOT / "tests/serve/triton_client.py", f"127.0.0.1:{server.port}"
    found = json.loads(run_client("python", script, address, "ranker", input=json.dumps(columns)))
    assert found["checks"] == [True] * 7
    expected = {k: np.array(v, "f4").tolist() for k, v in predicted(everything, ROWS).items()}
    assert found["outputs"] == [expected] * 3


@pytest.mark.slow
@pytest.mark.parametrize("recommends", [False, True])
def test_schemathesis_finds_no_fault(serve, everything, plain_towers, recommends, tmp_path):
    (tmp_path / "token").write_text("secret")
    server = serve(
        plain_towers.run if recommends else everything, "--token-file", tmp_path / "token"
    )
    flags = ["--header", "Authorization: Bearer secret", "--max-examples", "15", "--seed", "1"]
    flags += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all"]
    # A schema cannot say which text reads as a number, or that a candidate needs the columns that
    # its context lacks. So the server may refuse a request that fits the description.
    flags += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    flags += ["--include-path", "/v1/recommend"] * recommends
    printed = run_client("schemathesis", "run", f"{server.url}/openapi.json", *flags, cwd=tmp_path)
    assert int(printed.split(" generated")[0].split()[-1]) > (30 if recommends else 100)
