"""A table gives the model that its CSV does, whichever library holds it and in whatever types."""

import csv
import datetime as dt
import decimal
import random
import struct

import harness
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import muster

READERS = {
    "pandas": pd.read_csv,
    "pandas as text": lambda path: pd.read_csv(path, dtype=str),
    "pandas with categories": lambda path: pd.read_csv(
        path, dtype=dict.fromkeys(["label", "user", "item", "city", "price"], "category")
    ),
    "pandas with nullable types": lambda path: pd.read_csv(path).convert_dtypes(),
    "pandas with an unnamed index": lambda path: pd.read_csv(path).rename(index=lambda at: at**2),
    "pandas with a named index": lambda path: pd.read_csv(path).set_index(["user", "item"]),
    "pandas in single floats": lambda path: pd.read_csv(path, dtype={"price": "float32"}),
    "polars": pl.read_csv,
    "polars with categories": lambda path: pl.read_csv(path).cast({pl.String: pl.Categorical}),
    "pyarrow": pyarrow.csv.read_csv,
    "pyarrow in small batches": lambda path: pyarrow.csv.read_csv(path).to_reader(777),
    "slices": lambda path: [pl.read_csv(path)[:13], pyarrow.csv.read_csv(path)[13:]],
}


@pytest.mark.parametrize("reader", READERS)
def test_a_frame_gives_the_model_of_the_file_it_was_read_from(clicks, model_of, reader):
    assert model_of(READERS[reader](clicks)) == model_of(clicks)


def test_a_table_serves_for_validation_and_evaluation(clicks, model_of, tmp_path):
    valid = harness.write_csv(tmp_path / "valid.csv", harness.click_rows(500, seed=2))
    assert model_of(clicks, valid=pl.read_csv(valid)) == model_of(clicks, valid=valid)
    run = tmp_path / "run"
    assert muster.evaluate(run, pd.read_csv(valid)) == muster.evaluate(run, valid)


def test_parquet_is_read_from_a_file_or_from_partitions(clicks, model_of, tmp_path):
    table = pyarrow.csv.read_csv(clicks)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", row_group_size=1500)
    assert model_of(str(tmp_path / "a.parquet")) == model_of(clicks)

    for day in range(4):
        (folder := tmp_path / "days" / f"day={day}").mkdir(parents=True)
        pyarrow.parquet.write_table(table.slice(day * 5000, 5000), folder / "part.parquet")
    (tmp_path / "days" / "_SUCCESS").touch()
    days = pa.array(np.arange(20_000) // 5000)
    assert model_of(tmp_path / "days") == model_of(table.append_column("day", days))

    (tmp_path / "a.parquet").write_bytes((tmp_path / "a.parquet").read_bytes()[:-9])
    with pytest.raises(muster.InvalidError, match=r"cannot read .*a\.parquet as Parquet"):
        model_of(tmp_path / "a.parquet")


def labelled(values):
    return pa.table({"label": [at % 2 for at in range(len(values))], "x": values})


def hashed_as(model_of, tmp_path, array, texts, kind="categorical"):
    """As categories, two columns give one model only if each cell has the same text."""
    rows = [["label", "x"], *([at % 2, text] for at, text in enumerate(texts))]
    file = harness.write_csv(tmp_path / "x.csv", rows, quoting=csv.QUOTE_ALL)
    options = {kind: "x", "holdout": 0, "model": "lr"}
    return model_of(labelled(array), **options) == model_of(file, **options)


D = decimal.Decimal
WORDS = ['say "hi"', "a,b", "two\nlines", "\x1f\x1e", "café", "longer than twelve bytes", "", None]
WORD_TEXTS = [word or "" for word in WORDS]
MOMENTS = [dt.datetime(1969, 12, 31, 23, 59, 59, 250000), dt.datetime(2030, 1, 2), None]
MOMENT_TEXTS = ["1969-12-31T23:59:59.250", "2030-01-02 00:00:00", ""]
COLUMNS = [
    (pa.array([True, None, False]), ["TRUE", "", "False"]),
    (pa.array([-128, 127, None], pa.int8()), ["-128", "127", ""]),
    (pa.array([-300, 32767], pa.int16()), ["-300", "32767"]),
    (pa.array([255, 0], pa.uint8()), ["255", "0"]),
    (pa.array([2**32 - 1, 7], pa.uint32()), ["4294967295", "7"]),
    (pa.array([-(2**63), 2**63 - 1]), [-(2**63), 2**63 - 1]),
    (pa.array([2**64 - 1, 1], pa.uint64()), [2**64 - 1, 1]),
    (pa.array([7.0, np.nan, np.inf, -0.1, 1e-7]), ["7", "", "inf", "-0.1", "1e-07"]),
    (pa.array(np.array([0.5, -3, np.nan], np.float16)), ["0.5", "-3", ""]),
    (pa.array([D("-12.50"), D("0.01")], pa.decimal128(6, 2)), ["-12.50", "0.01"]),
    (pa.array([D(10**60), D(-1)], pa.decimal256(70, 0)), [10**60, -1]),
    (pa.array([D("1.5"), D("-2.5")], pa.decimal32(4, 1)), ["1.5", "-2.5"]),
    (pa.array(WORDS), WORD_TEXTS),
    (pa.array(WORDS, pa.large_string()), WORD_TEXTS),
    (pa.array(WORDS, pa.string_view()), WORD_TEXTS),
    (pa.array(WORDS).dictionary_encode()[1:], WORD_TEXTS[1:]),
    (pa.array([dt.date(1960, 2, 29), None], pa.date32()), ["1960-02-29", ""]),
    (pa.array([dt.date(2030, 1, 2), None], pa.date64()), ["2030-01-02", ""]),
    (pa.array(MOMENTS, pa.timestamp("ms")), MOMENT_TEXTS),
    (pa.array(MOMENTS, pa.timestamp("ns")), MOMENT_TEXTS),
    (
        pa.array([0, 60], pa.timestamp("s", "Asia/Tokyo")),
        ["1970-01-01T09:00:00+09:00", "1970-01-01 00:01:00Z"],
    ),
    (pa.array([dt.time(0), dt.time(7, 8, 9, 500000)]), ["00:00:00", "07:08:09.5"]),
    (pa.nulls(2), ["", "NA"]),
]


@pytest.mark.parametrize(("array", "texts"), COLUMNS, ids=[str(array.type) for array, _ in COLUMNS])
def test_each_type_is_read_as_its_text(model_of, tmp_path, array, texts):
    assert hashed_as(model_of, tmp_path, array, texts)
    assert not hashed_as(model_of, tmp_path, array, [*texts[:-1], "other"])


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_a_list_is_a_multi_cell(model_of, tmp_path, kind):
    array = pa.array([["x"], ["a", 'b"'], [], None, ["c", None]], kind(pa.string()))[1:]
    assert hashed_as(model_of, tmp_path, array, ['a|b"', "", "", "c"], "multi")
    fixed = pa.array([[0, 0], [1, 2], [3, 4]], pa.list_(pa.int64(), 2))[1:]
    assert hashed_as(model_of, tmp_path, fixed, ["1|2", "3|4"], "multi")


def test_a_float_has_the_digits_that_python_prints(model_of, tmp_path):
    draw = random.Random(1)
    values = [struct.unpack("d", draw.randbytes(8))[0] for _ in range(2000)]
    values += [draw.uniform(-1, 1) * 10 ** draw.randint(-6, 17) for _ in range(20_000)]
    values += [round(draw.uniform(0, 1000), draw.randint(0, 6)) for _ in range(5000)]
    values += [2.0**power for power in range(-13, 53)]
    assert hashed_as(model_of, tmp_path, pa.array(values), map(repr, values))
    singles = np.array([value for value in values if 1e-4 < abs(value) < 1e6], np.float32)
    assert hashed_as(model_of, tmp_path, pa.array(singles), map(str, singles))


def test_each_librarys_own_csv_gives_its_frames_model(model_of, tmp_path):
    at = np.arange(300)
    hours = pd.Timestamp("2030-03-30", tz="Europe/Oslo") + pd.to_timedelta(at % 50, "h")
    frame = pd.DataFrame({"label": at % 2 == 0, "seen": at % 3 == 0, "hour": hours, "x": at / 7})
    frame["id"] = np.where(at % 9 == 0, np.nan, at % 20)
    frame.to_csv(tmp_path / "pandas.csv")
    pl.from_pandas(frame).write_csv(tmp_path / "polars.csv")
    pyarrow.csv.write_csv(pa.table(frame), tmp_path / "pyarrow.csv")
    wanted = model_of(frame)
    for name in ("pandas", "polars", "pyarrow"):
        assert model_of(tmp_path / f"{name}.csv") == wanted, name


def test_pandas_columns_that_arrow_cannot_hold_are_read_as_its_csv(model_of, tmp_path):
    at = np.arange(300)
    frame = pd.DataFrame({"label": at % 2, 5: at % 4, "band": pd.cut(at, 4)}).rename_axis("row")
    frame["mixed"] = [[7, "seven", None, 7.5][each % 4] for each in at]
    frame["huge"] = [10**25 + int(each % 3) for each in at]
    frame["month"] = pd.period_range("2030-01", periods=300, freq="M")
    frame["wait"] = pd.to_timedelta(at % 5, "min").where(at % 7 > 0)
    frame.to_csv(tmp_path / "a.csv")
    assert model_of(frame) == model_of(tmp_path / "a.csv")


def test_lists_of_floats_are_vectors_with_the_flag_and_get_a_warning_without(
    model_of, tmp_path, caplog
):
    vectors = np.random.default_rng(1).normal(size=(40, 3)).astype(np.float32)
    frame = pd.DataFrame({"label": np.arange(40) % 2, "v": vectors.tolist()})
    frame.to_csv(tmp_path / "a.csv")
    table = pa.table(
        {"label": frame["label"], "v": pa.array(vectors.tolist(), pa.list_(pa.float32()))}
    )
    assert model_of(table, vector="v") == model_of(tmp_path / "a.csv", vector="v")
    assert "vector=" not in caplog.text
    model_of(table)
    assert "name it in vector=" in caplog.text


def test_a_column_with_no_text_is_an_error_only_if_it_is_needed(model_of):
    table = labelled([1, 2, 3, 4]).append_column("blob", pa.array([b"\xff"] * 4))
    with pytest.raises(muster.InvalidError, match=r"column 3 \(blob\): byte 0xff is not UTF-8"):
        model_of(table)
    assert model_of(table, ignore="blob") == model_of(labelled([1, 2, 3, 4]))


def test_ids_that_became_floats_get_a_warning(model_of, caplog):
    model_of(pd.DataFrame({"label": [0, 1, 0], "id": [2**60 + 1, None, 5]}), holdout=0)
    assert "lost their last digits" in caplog.text


def failing_stream():
    def batches():
        yield from labelled([1, 2, 3, 4]).to_batches()
        raise ConnectionError("the database went away")

    return pa.RecordBatchReader.from_batches(labelled([1]).schema, batches())


@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (failing_stream, muster.IoError, "cannot read <table 1>: .*the database went away"),
        (lambda: pl.Series([1, 2]), muster.InvalidError, "give a whole table"),
        (lambda: pl.LazyFrame({"label": [1]}), TypeError, r"call its collect\(\)"),
        (lambda: np.zeros((2, 2)), TypeError, "not ndarray"),
        (lambda: labelled([1, 2])[:0], muster.InvalidError, "no rows"),
        (lambda: labelled(["a", "b\0"]), muster.InvalidError, "<table 1>, row 2"),
        (lambda: labelled(["a", "b" * 2**24]), muster.InvalidError, "<table 1>, row 2.* limit"),
        (lambda: pa.table({"y": [1]}), muster.InvalidError, "its columns are: y "),
        (
            lambda: pa.table([[0, 1]] * 3, names=["label", "x", "X"]),
            muster.InvalidError,
            "<table 1>: columns 2 and 3 are both named",
        ),
        (
            lambda: pa.table({"label": [0, 1, None], "x": ["a\nb", "c", "d"]}),
            muster.InvalidError,
            r"<table 1>, row 3, column 1 \(label\)",
        ),
    ],
)
def test_a_table_that_cannot_be_used_says_why(model_of, tmp_path, make, kind, words):
    with pytest.raises(kind, match=words):
        model_of(make())
    assert not (tmp_path / "run").exists()


def test_a_null_row_of_a_struct_is_a_row_of_nulls(model_of, tmp_path):
    table = labelled(["a", "b", "c", "d"] * 9)
    is_null = pa.array([at % 5 == 0 for at in range(36)])
    columns = [column.combine_chunks() for column in table.columns]
    rows = pa.StructArray.from_arrays(columns, table.column_names, mask=is_null)
    structs = pa.chunked_array([rows[1:20], rows[20:]])
    assert model_of(structs) == model_of(flat := pa.table(structs.flatten(), table.column_names))
    model = muster.Model(tmp_path / "run")
    assert np.array_equal(model.predict(structs), model.predict(flat))


def test_a_stream_that_outgrows_memory_is_not_held(model_of):
    def batch(at):
        numbers = np.arange(at, at + 1000)
        notes = pa.repeat("x" * 1000, 1000)
        return pa.record_batch({"label": numbers % 2, "x": numbers % 7, "note": notes})

    def batches():
        for at in range(60):
            held.append(pa.total_allocated_bytes())
            yield batch(at)

    held = []
    stream = pa.RecordBatchReader.from_batches(batch(0).schema, batches())
    bounded = model_of(stream, ignore="note", max_memory="64M")
    assert max(held) - held[0] < 15e6  # All of them take 60 MB.
    assert bounded == model_of(pa.Table.from_batches(map(batch, range(60))), ignore="note")
