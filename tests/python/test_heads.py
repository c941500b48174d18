"""Heads, side tables, histories and vectors give the command's model and numbers from Python."""

import ctypes

import harness
import numpy as np
import pandas as pd
import pytest
from shop import ITEMS, USERS, predicted, shop_rows

import muster
from muster._library import declare


def frame_of(path):
    """As a user would hold it: times as datetimes, and vectors as arrays."""
    frame = pd.read_csv(path, parse_dates=["when"])
    return frame.assign(look=[np.array(cell.split("|"), float) for cell in frame["look"]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    tables = {"train": shop_rows(1500), "test": shop_rows(150, 2, 3), "u": USERS, "i": ITEMS}
    for name, rows in tables.items():
        harness.write_csv(folder / f"{name}.csv", rows)
    harness.result(
        *("train", folder / "train.csv", "--out", folder / "run", "--epochs", 1, "--dim", 4),
        *("--label", "click", "--label", "noise", "--positives", "noise=n1,n2"),
        *("--target", "spend", "--loss", "spend=poisson", "--ignore", "buy,share,n"),
        *("--user", "user", "--item", "item", "--time", "when", "--vector", "look"),
        *("--users", folder / "u.csv", "--items", folder / "i.csv"),
    )
    return folder


def test_frames_train_the_commands_model(folder, tmp_path):
    items = pd.read_csv(folder / "i.csv")
    (tmp_path / "items").mkdir()
    for at in (0, 20):
        items[at : at + 20].to_parquet(tmp_path / "items" / f"{at}.parquet", index=False)
    muster.train(
        frame_of(folder / "train.csv"),
        out=tmp_path / "run",
        label=["click", "noise"],
        positives={"noise": ["n1", "n2"]},
        target="spend",
        loss={"spend": "poisson"},
        ignore=["buy", "share", "n"],
        user="user",
        item="item",
        time="when",
        vector=["look"],
        users=pd.read_csv(folder / "u.csv").set_index("user"),
        items=tmp_path / "items",
        epochs=1,
        dim=4,
    )
    assert harness.model_bytes(tmp_path / "run") == harness.model_bytes(folder / "run")
    with pytest.raises(muster.InvalidError, match="users takes one path or table"):
        muster.train(folder / "train.csv", out=tmp_path / "no", users=[folder / "u.csv"] * 2)


def test_every_way_in_gives_the_commands_outputs(folder):
    printed = predicted(folder / "run", folder / "test.csv")
    wanted = np.array(list(printed.values()), np.float32).T
    model, frame = muster.Model(folder / "run"), frame_of(folder / "test.csv")
    assert model.outputs == list(printed)
    assert np.array_equal(model.predict(frame), wanted)
    assert np.array_equal(model.score_rows(frame.to_dict("records")), wanted)
    assert model.score(frame.iloc[7]) == dict(zip(printed, wanted[7], strict=True))
    assert model.score_rows([]).shape == model.predict(frame[:0]).shape == (0, 3)
    words = ("eval", folder / "run", folder / "test.csv", "--by", "city", "--importance")
    assert muster.evaluate(folder / "run", frame, by="city", importance=True) == harness.result(
        *words
    )
    assert muster.inspect(folder / "run") == harness.result("inspect", folder / "run")


def test_the_c_call_for_one_number_a_row_writes_only_the_first_output(folder):
    model = muster.Model(folder / "run")
    pointer = ctypes.c_void_p
    score = declare(
        "muster_model_score", ctypes.c_int, pointer, pointer, ctypes.c_size_t, pointer, pointer
    )
    found = np.full(6, -1, np.float32)
    cells = (ctypes.c_char_p * (2 * len(model.columns)))()
    assert score(model._hold().handle, cells, 2, found.ctypes.data, None) == 0
    first = model.score(dict.fromkeys(set(model.columns) - {"history"}))["click_probability"]
    assert found.tolist() == [first, first, -1, -1, -1, -1]


def test_the_time_and_the_history_are_optional_on_every_road(folder):
    model, frame = muster.Model(folder / "run"), frame_of(folder / "test.csv")[:12]
    histories = [["i1", "i2"], ["i2", "i1"], [], None] * 3
    found = []
    for rows in (frame, frame.drop(columns="when"), frame.assign(history=histories)):
        found.append(model.predict(rows))
        assert np.array_equal(model.score_rows(rows.to_dict("records")), found[-1])
    assert (found[0] != found[1]).all()
    assert (found[0][:3] != found[2][:3]).all()
    row = frame.iloc[0].to_dict()
    assert model.score(row | {"history": np.array(["i1", "i2"])}) == model.score(
        row | {"history": "i1|i2"}
    )
    assert model.score(row | {"history": "i2|i1"}) != model.score(row | {"history": "i1|i2"})


def test_a_time_with_a_zone_is_read_alike_from_a_frame_and_a_dict(folder):
    model, frame = muster.Model(folder / "run"), frame_of(folder / "test.csv")[:20]
    frame["when"] = frame["when"].dt.tz_localize("Asia/Tokyo")
    assert np.array_equal(model.score_rows(frame.to_dict("records")), model.predict(frame))


def test_an_explanation_has_the_commands_contributions(folder):
    found = muster.Model(folder / "run").explain(frame_of(folder / "test.csv"))
    printed = predicted(folder / "run", folder / "test.csv", "--explain", 1)
    assert found.contributions.shape == (150, 3, len(found.columns))
    spend = found.contributions[:, 2]
    largest = np.abs(spend).argmax(axis=1)
    assert tuple(found.columns[at] for at in largest) == printed["spend_column_1"]
    assert np.array_equal(spend[range(150), largest], np.float32(printed["spend_contribution_1"]))
    assert np.array_equal(found.baseline[:, 2], np.float32(printed["spend_baseline"]))
