"""A random table gives the keys of its CSV, however it arrives. Equal keys give equal models."""

import csv
import datetime
import decimal
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import muster

SEEDS = int(os.environ.get("MUSTER_TABLE_SEEDS", "8"))
PIECES = [*"0000123456789abenNAE.,+-: ", '"', "\n", "é", "e\u0301", "\xa0", "true", "null", "0a1b"]
START = datetime.datetime(2030, 1, 1)


def integers(draw, count):
    kind = np.dtype(draw.choice(["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]))
    bits = draw.integers(0, 2**64, count, dtype=np.uint64).astype(kind)
    values = bits >> draw.integers(0, 8 * kind.itemsize, count).astype(kind)
    return pa.array(values), [str(value) for value in values]


def reals(draw, count):
    scale = 10.0 ** draw.integers(-3, 6, count) * 10.0 ** draw.choice([0, 0, 0, -28, 12])
    values = np.round(draw.normal(size=count), draw.integers(0, 12)) * scale
    values = np.where(draw.random(count) < 0.05, np.nan, values).astype(draw.choice(["f4", "f8"]))
    return pa.array(values), [str(value).removesuffix(".0").replace("nan", "") for value in values]


def decimals(draw, count):
    values = [decimal.Decimal(int(cents)) / 100 for cents in draw.integers(-9999, 99999, count)]
    return pa.array(values, pa.decimal128(9, 2)), [f"{value:.2f}" for value in values]


def booleans(draw, count):
    values = draw.random(count) < 0.4
    return pa.array(values), [str(value).lower() for value in values]


def texts(draw, count):
    values = ["".join(draw.choice(PIECES, draw.integers(0, 10))) for _ in range(count)]
    return pa.array(values, draw.choice([pa.string(), pa.large_string()])), values


def times(draw, count):
    values = [START + datetime.timedelta(seconds=int(at)) for at in draw.integers(1, 86400, count)]
    return pa.array(values, pa.timestamp("ms")), [str(value) for value in values]


def random_column(draw, rows):
    """Its values, and how a CSV spells each."""
    make = draw.choice([integers, integers, reals, reals, decimals, booleans, texts, texts, times])
    values, spelled = make(draw, draw.choice([3, 40, rows]))
    chosen = draw.integers(0, len(values), rows)
    is_null = draw.random(rows) < draw.choice([0, 0, 0.1, 0.9])
    cells = ["" if null else spelled[at] for at, null in zip(chosen, is_null, strict=True)]
    return values.take(pa.array(chosen, mask=is_null)), cells


def disguised(draw, column, may_be_dictionary):
    """The same values in another layout."""
    if may_be_dictionary and draw.random() < 0.5:
        column = column.dictionary_encode(draw.choice(["mask", "encode"]))
        return column.cast(pa.dictionary(draw.choice(["int16", "int32"]), column.type.value_type))
    return column.cast(pa.string_view()) if column.type == pa.string() else column


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_table_gives_the_model_and_the_scores_of_its_csv(model_of, tmp_path, seed):
    draw = np.random.default_rng(seed)
    rows = int(draw.integers(50, 1500))
    labels = draw.integers(0, 2, rows)
    made = {f"c{at}": random_column(draw, rows) for at in range(12)}
    made["label"] = pa.array(labels).cast(draw.choice(["int8", "bool", "float"])), labels
    table = pa.table({name: values for name, (values, _) in made.items()})
    text = tmp_path / "a.csv"
    with text.open("w", newline="") as out:
        csv.writer(out).writerows([made, *zip(*(cells for _, cells in made.values()), strict=True)])
    named = [
        name
        for name in list(made)[:-1]
        if draw.random() < 0.4 or table[name].type in (pa.string(), pa.large_string())
    ]
    options = {"categorical": named, "model": "lr", "threads": int(draw.integers(1, 4))}
    options |= {"missing": ["0", "a", "true"]} if seed % 4 == 3 else {}
    wanted = model_of(text, **options)
    model = muster.Model(tmp_path / "run")
    scores = model.predict(text)

    pq.write_table(
        table,
        stored := tmp_path / "a.parquet",
        use_dictionary=[name for name in made if draw.random() < 0.8],
        dictionary_pagesize_limit=draw.choice([64, 1 << 20]),
        data_page_size=draw.choice([50, 1 << 20]),
        write_batch_size=16,
        row_group_size=draw.integers(rows // 3, 2 * rows),
        data_page_version=draw.choice(["1.0", "2.0"]),
    )
    other = pa.table({name: disguised(draw, table[name], name in named) for name in made})
    sliced = pa.Table.from_batches(other.to_batches(draw.integers(7, rows)))
    # A column whose size cannot be told sends all batches but the first to a scratch file.
    copied = sliced.append_column("blob", pa.repeat(b"x", rows))
    for data, more in ((stored, {}), (table, {}), (sliced, {}), (copied, {"ignore": "blob"})):
        assert model_of(data, **options, **more) == wanted
        assert np.array_equal(model.predict(data), scores)
