"""Exports models, and compares their ONNX graphs in onnxruntime with `muster predict`."""

import csv
import io
import math

import numpy as np
import onnxruntime
from harness import run, write_csv

import onnx

TOLERANCE = 1e-5
TRUTHS = {"true": 1, "yes": 1, "false": 0, "no": 0}


def open_graph(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


def as_number(cell):
    """What the manual tells a caller to give for the cell of a number."""
    try:
        return float(TRUTHS.get(cell.lower(), cell))
    except ValueError:
        return math.nan


def run_graph(session, table):
    """The graph's outputs by name, for a header and rows of texts."""
    columns = {name: [row[i] for row in table[1:]] for i, name in enumerate(table[0])}
    feed = {}
    for wanted in session.get_inputs():
        cells = columns[wanted.name.removesuffix(" input")]
        if wanted.type == "tensor(float)":
            feed[wanted.name] = np.array([as_number(cell) for cell in cells], np.float32)
        else:
            feed[wanted.name] = np.array(cells, object)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


def assert_like_predict(session, model, table, directory):
    printed = run("predict", model, write_csv(directory / "scored.csv", table)).stdout
    header, *rows = csv.reader(io.StringIO(printed))
    expected = np.array(rows, float)
    outputs = run_graph(session, table)
    assert list(outputs) == header
    for i, name in enumerate(header):
        assert outputs[name].dtype == np.float32
        assert np.ptp(expected[:, i]) > 100 * TOLERANCE, "the model learned too little to compare"
        # A target is compared on its own scale.
        scale = max(1, np.abs(expected[:, i]).max())
        np.testing.assert_allclose(outputs[name], expected[:, i], rtol=0, atol=TOLERANCE * scale)
    # A row's outputs do not depend on its batch, which may also be empty.
    for count in (0, 1):
        for name, values in run_graph(session, table[: 1 + count]).items():
            np.testing.assert_allclose(values, outputs[name][:count], rtol=1e-5, atol=TOLERANCE)
