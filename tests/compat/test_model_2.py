"""Models of format 2, which store their graph, keep their scores and can be trained on.

Each in model-2/ was trained with the settings that its metadata lists, and NAME.scores is what
`predict` then gave for its training rows. Those are shop.csv beside it for din and mmoe, which have
histories and side tables, times.csv for times, which has counts since 1970 and other formats of
times with their days and periods, and format-1/clicks.csv for the others.
"""

from pathlib import Path

import numpy as np
import pytest
from harness import result, run

HERE = Path(__file__).parent
CLICKS, SHOP = HERE / "format-1" / "clicks.csv", HERE / "model-2" / "shop.csv"
DATA = {"wide-deep": CLICKS, "dcn": CLICKS, "dlrm": CLICKS, "din": SHOP, "mmoe": SHOP}
DATA["times"] = HERE / "model-2" / "times.csv"


@pytest.mark.parametrize("name", DATA)
def test_a_model_gives_its_predictions_and_can_be_trained_on(name, tmp_path):
    model, data = HERE / "model-2" / f"{name}.safetensors", DATA[name]
    recorded = model.with_suffix(".scores").read_text().split()
    found = run("predict", model, data).stdout.split()
    assert found[0] == recorded[0]
    np.testing.assert_allclose(
        *(np.loadtxt(lines[1:], delimiter=",") for lines in (found, recorded)), rtol=1e-5
    )
    trained = result("train", data, "--init-from", model, "--epochs", 1, "--out", tmp_path / "run")
    assert trained["steps"] > 0
