"""Two parties score several heads, and are refused what needs a whole model."""

import csv
import io
import json

import numpy as np
import pytest
from halves import Halves, refusals
from parties import ROLES
from shop import column, numbers, shop_rows


def divided(rows):
    """The leader has the heads and the city, and the follower the price, the item and a vector."""
    own = (["click", "buy", "spend", "city"], ["price", "item", "look"])
    ids = ["id", *(f"r{number}" for number in range(len(rows) - 1))]
    places = [[rows[0].index(name) for name in names] for names in own]
    return [
        [[name, *(row[at] for at in each)] for name, row in zip(ids, rows, strict=True)]
        for each in places
    ]


def test_two_parties_predict_and_evaluate_several_heads(tmp_path, start):
    rows = shop_rows(1500)
    tables = divided(rows)
    tables[0][0][1] = "label"
    halves = Halves(tmp_path, start)
    halves.join_as("joined", tables)
    leader = ["--label", "buy", "--target", "spend"]
    halves.train("--epochs", 4, "--dim", 4, leader=leader, follower=["--vector", "look"])

    printed = halves.score("predict", "--keep", "spend", data="joined")
    header, *lines = csv.reader(io.StringIO(printed))
    assert header == ["spend", "label_probability", "buy_probability", "spend_prediction"]
    truth, *_, prediction = numbers(lines).T
    found = json.loads(halves.score("eval", "--json", "--by", "city", data="joined"))
    rmse = np.mean((truth - prediction) ** 2) ** 0.5
    assert found["heads"]["spend"]["rmse"] == pytest.approx(rmse)
    assert rmse < 0.8 * truth.std()  # Only the follower's price can do that.
    assert found["heads"]["buy"]["rows"] == column(rows, "click").sum()
    assert sum(segment["rows"] for segment in found["segments"].values()) == 1500

    for verb, *flags in (["predict", "--explain", 1], ["eval", "--importance"]):
        started = {role: halves.start_scoring(role, verb, *flags, data="joined") for role in ROLES}
        assert all("needs a whole model" in log for log in refusals(started))
