"""Calls the six routes with tritonclient, and prints what they gave as JSON.

Usage: triton_client.py HOST:PORT NAME < COLUMNS, a JSON object with a list for each input.
"""

import json
import sys

import numpy as np
from tritonclient import http

address, name = sys.argv[1:]
columns = json.load(sys.stdin)
client = http.InferenceServerClient(address)
metadata = client.get_model_metadata(name)
(version,) = metadata["versions"]
outputs = [output["name"] for output in metadata["outputs"]]


def inputs(**keywords):
    for each in metadata["inputs"]:
        if each["name"] in columns:
            values = np.array(columns[each["name"]], "f4" if each["datatype"] == "FP32" else object)
            made = http.InferInput(each["name"], list(values.shape), each["datatype"])
            yield made.set_data_from_numpy(values, **keywords)


as_json = [http.InferRequestedOutput(output, binary_data=False) for output in outputs]
mixed = [http.InferRequestedOutput(each, binary_data=i != 1) for i, each in enumerate(outputs)]
replies = [
    client.infer(name, list(inputs())),
    client.infer(name, list(inputs(binary_data=False)), outputs=as_json),
    client.infer(name, list(inputs()), version, outputs=mixed[::-1], request_id="7"),
]
found = {
    "checks": [
        client.is_server_live(),
        client.is_server_ready(),
        client.is_model_ready(name),
        client.is_model_ready(name, version),
        not client.is_model_ready("other"),
        "binary_tensor_data" in client.get_server_metadata()["extensions"],
        replies[-1].get_response()["id"] == "7",
    ],
    "outputs": [{each: reply.as_numpy(each).tolist() for each in outputs} for reply in replies],
}
print(json.dumps(found))
