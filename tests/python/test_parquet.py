"""Parquet files are read each by itself, so that none takes its columns or types from another."""

import os
import re
import resource

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest
from frames import FRAME, HEADER

import muster


def save(folder, *frames):
    folder.mkdir(parents=True, exist_ok=True)
    for at, frame in enumerate(frames):
        frame.to_parquet(folder / f"part-{at:03}.parquet", index=False)
    return folder


DIFFERENCES = {
    "order": lambda frame: frame[HEADER[::-1]],
    "letter case": lambda frame: frame.rename(columns=str.title),
    "floats": lambda frame: frame.astype({"visits": float, "label": bool}),
    "text": lambda frame: frame.astype(str),
    "categories": lambda frame: frame.astype({"user": "category"}),
}


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_files_that_differ_in_form_give_the_frames_model(model_of, tmp_path, difference):
    wanted, change = model_of(FRAME), DIFFERENCES[difference]
    folder = save(tmp_path / "data", FRAME[:200], change(FRAME[200:400]), FRAME[400:])
    assert model_of(folder) == model_of(sorted(folder.iterdir())) == wanted
    assert model_of(save(folder, change(FRAME[:200]), FRAME[200:400])) == wanted
    model = muster.Model(tmp_path / "run")
    assert np.array_equal(model.predict(folder), model.predict(FRAME))


def test_a_first_file_of_nulls_or_of_no_rows_decides_nothing(model_of, tmp_path):
    parts = [pd.DataFrame({"other": []}), FRAME[:200].assign(city=None), FRAME[200:]]
    assert model_of(save(tmp_path / "data", *parts)) == model_of(pd.concat(parts[1:]))


def test_a_file_that_lacks_a_needed_column_is_refused_by_name(model_of, tmp_path):
    folder = save(tmp_path / "data", FRAME[:300], FRAME[300:].rename(columns={"user": "uid"}))
    model_of(FRAME)
    run = tmp_path / "run"
    for use in (muster.Model(run).predict, lambda data: muster.evaluate(run, data), model_of):
        with pytest.raises(muster.InvalidError, match=r'part-001\.parquet has no column "user"'):
            use(folder)
    assert model_of(folder, ignore="user") == model_of(FRAME, ignore="user")


def test_a_bad_value_is_named_by_file_row_and_column(model_of, tmp_path):
    folder = save(tmp_path / "data", FRAME, FRAME[:2].assign(price=["1", "dear"]))
    with pytest.raises(muster.InvalidError, match=r"001\.parquet, row 2, column 5 \(price\)"):
        model_of(folder)


def test_a_damaged_page_is_named_by_its_file(model_of, tmp_path):
    damaged = save(tmp_path / "data", FRAME, FRAME) / "part-001.parquet"
    damaged.write_bytes(b"PAR1" + b"\xff" * 40 + damaged.read_bytes()[44:])
    with pytest.raises(muster.IoError, match=r"part-001\.parquet"):
        model_of(damaged.parent)


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (FRAME.assign(age=7), r'column "age" of .*001\.parquet is not read'),
        (
            FRAME.astype({"visits": bool}),
            r'"visits" holds numbers in .*000.* but booleans in .*001',
        ),
    ],
    ids=["a new column", "another meaning"],
)
def test_a_difference_that_cannot_be_mended_gets_a_warning(model_of, tmp_path, later, words):
    heard = []
    data = save(tmp_path / "data", FRAME, later)
    model_of(data, categorical="visits", on_event=lambda _, fields: heard.append(fields))
    assert sum(bool(re.search(words, each.get("text", ""))) for each in heard) == 1


def test_a_file_that_is_left_out_gets_a_warning(model_of, tmp_path, caplog):
    (save(tmp_path / "data", FRAME) / "_SUCCESS").touch()
    model_of(tmp_path / "data")
    assert "left out" not in caplog.text
    FRAME.to_parquet(tmp_path / "data" / "more.pq")
    model_of(tmp_path / "data")
    assert "more.pq: in a directory of Parquet" in caplog.text


def test_folders_give_the_columns_that_pyarrow_gives(model_of, tmp_path):
    places = [("New York/5", "07"), (None, "08"), ("Évora", "12")]
    frame = FRAME.assign(place=[places[at % 3][0] for at in range(600)])
    frame["hour"] = [places[at % 3][1] for at in range(600)]
    pyarrow.parquet.write_to_dataset(pa.table(frame), tmp_path / "data", ["place", "hour"])
    files = sorted(map(str, (tmp_path / "data").rglob("*.parquet")))
    base = str(tmp_path / "data")
    wanted = pyarrow.dataset.dataset(files, partitioning="hive", partition_base_dir=base).to_table()
    assert model_of(tmp_path / "data") == model_of(wanted)
    assert {"place", "hour"} <= muster.Model(tmp_path / "run").columns.keys()


def test_a_column_may_be_both_in_a_file_and_in_its_folder(model_of, tmp_path):
    parts = [FRAME[:300].assign(day=1), FRAME[300:].assign(day=2)]
    for day, part in enumerate(parts, 1):
        save(tmp_path / "data" / f"day={day}", part)
    assert model_of(tmp_path / "data") == model_of(parts)


def test_there_may_be_more_files_than_descriptors(model_of, tmp_path):
    parts = [FRAME[at : at + 3] for at in range(0, 600, 3)]
    parts[150] = parts[150][HEADER[::-1]]
    folder, wanted = save(tmp_path / "data", *parts), model_of(FRAME)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 120, limits[1]))
    try:
        assert model_of(folder) == wanted
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("below", ["", "2030"])
def test_folders_count_however_their_files_are_named(model_of, tmp_path, below):
    data = tmp_path / "seed=3" / "data"
    parts = {"fr": FRAME[:300], "us": FRAME[300:]}
    for country, part in parts.items():
        save(data / f"_c={country}" / below, part)
    wanted = model_of([part.assign(_c=country) for country, part in parts.items()])
    for named in (data, sorted(data.iterdir()), sorted(data.rglob("*.parquet"))):
        assert model_of(named) == wanted
    model = muster.Model(tmp_path / "run")
    assert np.array_equal(model.predict(data / "_c=us"), model.predict(data)[300:])


def test_a_categorical_of_integers_stays_one_in_parquet(model_of, tmp_path):
    frame = FRAME.astype({"visits": "category"})
    assert model_of(FRAME) != (wanted := model_of(frame))
    folder = save(tmp_path / "data", frame[:300], frame[300:])
    assert model_of(folder) == model_of(pyarrow.parquet.read_table(folder)) == wanted


def test_a_column_that_only_a_later_frame_has_gets_a_warning(model_of, caplog):
    model_of([FRAME, FRAME.assign(age=7)])
    assert 'column "age" of <table 2> is not read' in caplog.text
