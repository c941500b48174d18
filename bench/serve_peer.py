"""The peer of bench/serve.py: a model's ONNX graph in onnxruntime, behind FastAPI.

It is written for speed: no validation, orjson for JSON, and one thread for each of uvicorn's
processes. The environment's ONNX_MODEL names the graph.
"""

import os
from typing import Any

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, Request, Response

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["ONNX_MODEL"], options)
IS_TEXT = {each.name: each.type == "tensor(string)" for each in session.get_inputs()}
app = FastAPI()


def tensor(name: str, values: list[Any]) -> Any:
    if IS_TEXT[name]:
        return np.array([value or "" for value in values], object)
    return np.array(values, np.float32)  # None becomes NaN.


def reply(content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")


async def score(request: Request) -> Response:
    rows = orjson.loads(await request.body())["rows"]
    inputs = {name: tensor(name, [row[name] for row in rows]) for name in IS_TEXT}
    return reply({"probability": session.run(None, inputs)[0].tolist()})


async def rank(request: Request) -> Response:
    body = orjson.loads(await request.body())
    context, candidates = body["context"], body["candidates"]
    inputs = {
        name: tensor(name, [context[name]]).repeat(len(candidates))
        if name in context
        else tensor(name, [each[name] for each in candidates])
        for name in IS_TEXT
    }
    scores = session.run(None, inputs)[0]
    best = np.argsort(-scores, kind="stable")[: body["top"]].tolist()
    return reply({"ranking": [{"index": index, "score": float(scores[index])} for index in best]})


app.post("/v1/score")(score)
app.post("/v1/rank")(rank)
