"""What a frame declares beyond its values is honoured: lists, categories, an index, names."""

import collections
import logging
import shutil

import harness
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import runs
from frames import FRAME, HEADER

import muster

LIBRARIES = pytest.mark.parametrize(
    "convert", [lambda frame: frame, pl.from_pandas, pa.table], ids=["pandas", "polars", "pyarrow"]
)


def warnings(caplog):
    return [text for _, level, text in caplog.record_tuples if level == logging.WARNING]


def kinds(tmp_path):
    return muster.Model(tmp_path / "run").columns


def tagged(words):
    return FRAME.assign(tags=[list(words[at % 3 : at % 7]) for at in range(len(FRAME))])


@LIBRARIES
def test_a_list_column_is_multi_with_no_flag(model_of, tmp_path, convert):
    frame = tagged("abcdef")
    wanted = model_of(frame.assign(tags=frame["tags"].str.join("|")), multi="tags")
    assert model_of(convert(frame)) == wanted
    assert kinds(tmp_path)["tags"] == "multi"


@pytest.mark.parametrize("separator", [None, ";", ",", " "])
def test_a_list_keeps_its_values_whatever_the_separator(model_of, tmp_path, separator):
    odd = ["a|b", "c;d", "e, f", '"g"', "[h]", "i\\n"]
    model_of(tagged(odd), list_separator=separator, holdout=0)
    known = set(runs.tensors(tmp_path / "run")["ids.keys"].tolist())
    assert known >= {runs.key_of("tags", word) for word in odd}
    model = muster.Model(tmp_path / "run")
    rows = tagged(odd).to_dict("records")
    assert np.array_equal(model.score_rows(rows), model.predict(tagged(odd)))


def test_any_sequence_is_a_list_to_a_frame_and_to_score(model_of, tmp_path):
    frame = tagged([1, 2, 3, 4, 5, 6])
    wanted = model_of(frame)
    for spell in (tuple, set, np.array, lambda tags: [*tags[:1], *map(str, tags[1:]), None]):
        assert model_of(frame.assign(tags=frame["tags"].map(spell))) == wanted
    model, row = muster.Model(tmp_path / "run"), frame.iloc[0].to_dict()
    forms = [range(2, 4), collections.deque([3, 2]), pl.Series([2, 3]), pd.Series([2, 3, None])]
    forms += [pa.array([2, None, 3]), pa.scalar([2, 3]), np.array([2.0, 3.0])]
    assert {model.score(row | {"tags": form}) for form in forms} == {
        model.score(row | {"tags": "2|3"})
    }
    for nested in ([[2], [3]], {"a": 2}, np.ones((2, 2))):
        with pytest.raises(muster.InvalidError, match="a value or a flat list"):
            model.score(row | {"tags": nested})


def test_a_vector_is_not_silently_taken_for_ids(model_of, caplog):
    model_of(tagged([1.0, 2.0, 3.0]))
    assert "vector" not in caplog.text
    model_of(tagged([0.1, 0.2, 0.3]))
    assert "(tags): a list is read as a set of ids" in caplog.text


@LIBRARIES
def test_a_categorical_of_digits_is_a_category(model_of, tmp_path, convert):
    frame = FRAME.astype({"visits": str}).astype({"visits": "category"})
    assert model_of(convert(frame)) == model_of(FRAME, categorical="visits") != model_of(FRAME)
    assert model_of(convert(frame), numeric="visits") == model_of(FRAME)


def test_a_categorical_of_integers_is_a_category_too(model_of):
    assert model_of(FRAME.astype({"visits": "category"})) == model_of(FRAME, categorical="visits")


def test_a_column_that_deserves_a_look_is_a_warning(model_of, caplog):
    model_of(FRAME.assign(genres=["a|b", "c|d"] * 300))
    assert any("column genres" in text for text in warnings(caplog))


@pytest.mark.parametrize("levels", [["user"], ["user", "item"]])
def test_a_named_index_is_a_feature_with_a_warning(model_of, tmp_path, caplog, levels):
    frame, wanted = FRAME.set_index(levels), model_of(FRAME)
    frame.to_parquet(tmp_path / "a.parquet")
    for data in (frame, pa.Table.from_pandas(frame), tmp_path / "a.parquet"):
        caplog.clear()
        assert model_of(data) == wanted
        assert [text.split('"')[1] for text in warnings(caplog) if "index" in text] == levels
    caplog.clear()
    assert model_of(frame, ignore=levels) == model_of(FRAME, ignore=levels)
    assert model_of(frame, categorical=",".join(levels).upper()) == wanted
    assert model_of(FRAME.set_index(levels, drop=False)) == wanted
    assert "index" not in caplog.text


def test_an_index_that_parquet_does_not_store_gets_a_warning(model_of, tmp_path, caplog):
    FRAME.rename_axis("row").to_parquet(tmp_path / "a.parquet")
    assert model_of(tmp_path / "a.parquet") == model_of(FRAME)
    assert 'the index "row" is not a feature' in caplog.text


@LIBRARIES
def test_columns_names_a_frames_columns(model_of, tmp_path, caplog, convert):
    wanted = model_of(FRAME)
    numbered = convert(FRAME.set_axis(range(len(HEADER)), axis="columns"))
    assert model_of(numbered, columns=HEADER) == wanted
    assert model_of(convert(FRAME.rename(columns={"label": "y"})), columns=HEADER) == wanted
    assert model_of(convert(FRAME), columns=HEADER[::-1]) == wanted
    model, run = muster.Model(tmp_path / "run"), tmp_path / "run"
    assert np.array_equal(model.predict(numbered, columns=HEADER), model.predict(FRAME))
    assert muster.evaluate(run, numbered, columns=HEADER) == muster.evaluate(run, FRAME)
    assert "columns=" not in caplog.text


def test_columns_passes_over_an_index_that_has_no_name(model_of):
    numbered = FRAME.set_axis(list("abcdef"), axis="columns").rename(index=lambda at: at**2)
    assert model_of(pa.Table.from_pandas(numbered), columns=HEADER) == model_of(FRAME)


@pytest.mark.parametrize("names", [HEADER[:3], [*HEADER, "more"], ["user", "y", *HEADER[2:]]])
def test_columns_that_do_not_fit_a_frame_get_a_warning(model_of, caplog, names):
    assert model_of(FRAME, columns=names) == model_of(FRAME)
    assert "columns= is not applied to <table 1>" in caplog.text


def test_names_need_not_be_strings(tmp_path):
    frame = FRAME.set_axis(range(len(HEADER)), axis="columns")
    muster.train(frame, label=0, ignore=[1], out=tmp_path, epochs=1)
    model = muster.Model(tmp_path)
    assert model.columns.keys() == {"2", "3", "4", "5"}
    assert np.array_equal(model.score_rows(frame.to_dict("records")), model.predict(frame))


def test_a_sparse_column_is_read_as_its_values(model_of):
    assert model_of(FRAME.astype({"visits": pd.SparseDtype(int)})) == model_of(FRAME)


def test_a_null_is_missing_whatever_the_spellings_are(model_of, tmp_path):
    frame = FRAME.assign(city=["NA", None, "Oslo"] * 200).convert_dtypes()
    model_of(frame, missing=[])
    model, row = muster.Model(tmp_path / "run"), frame.iloc[1].to_dict()
    nulls = [None, pd.NA, pd.NaT, np.nan, np.float32("nan"), pa.scalar(None, pa.string())]
    assert {model.score(row | {"city": null}) for null in nulls} == {model.predict(frame)[1]}
    assert model.score(row | {"price": np.nan}) == model.score(row | {"price": None})
    assert model.score(row | {"city": "NA"}) != model.predict(frame)[1]


def test_release_0_1_keeps_its_reading_of_a_frame(tmp_path):
    """The run took lists for categories unless told, and a Categorical of digits for amounts."""
    stored = shutil.copytree(harness.ROOT / "tests" / "compat" / "frame-0.1", tmp_path / "stored")
    frame = pd.read_json(stored / "rows.json").astype({"shop": "category"})
    wanted = pytest.approx(np.loadtxt(stored / "scores.txt"), rel=1e-5)
    model = muster.Model(stored / "run")
    assert model.predict(frame) == wanted
    assert model.score_rows(frame.to_dict("records")) == wanted
    barred = frame[:1].assign(tags=[["a|b"]])
    with pytest.raises(muster.InvalidError, match="holds a bar"):
        model.predict(barred)
    with pytest.raises(muster.InvalidError, match="holds a bar"):
        model.score(barred.iloc[0])

    (stored / "run" / "model.safetensors").unlink()
    call = {"label": "label", "out": stored / "run", "multi": "tags", "model": "lr", "holdout": 0}
    assert muster.train(frame, epochs=2, **call)["resumed_from_step"] > 0
    assert muster.Model(stored / "run").predict(frame) == wanted
    longer = muster.train(frame, epochs=3, **call)
    assert 0 < longer["resumed_from_step"] < longer["steps"]
    assert muster.Model(stored / "run").columns == model.columns
