"""Parquet, ORC and Arrow IPC files give what their tables' CSV gives, or are refused by name."""

import datetime
import decimal
import gzip
import os
import shutil
import subprocess
import sys
import uuid

import duckdb
import numpy as np
import parties
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from harness import MUSTER, ROOT, click_rows, command, model_bytes, predict, run
from parties import PLAIN, Pair
from tables import QUICK, ROWS, fields, fit, fitted, parse, save, spell


def table_of(rows):
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    return pyarrow.csv.read_csv(pa.BufferReader(spell(rows)), convert_options=options)


def parquet(path, table, **keywords):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **keywords)
    return path


def refusal(tmp_path, *args, code=2):
    return fit(tmp_path / "refused", *args, code=code).stderr


TABLE = table_of(ROWS)
MANY_ROWS = click_rows(20_000)  # Several batches, and several chunks in each.


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on the CSV of TABLE."""
    place = tmp_path_factory.mktemp("trained")
    fit(place / "run", save(place / "a.csv", ROWS))
    return place / "run"


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    place = tmp_path_factory.mktemp("many")
    return table_of(MANY_ROWS), fitted(place / "run", save(place / "a.csv", MANY_ROWS))


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=3000)


WRITERS = {
    "pyarrow": lambda table, path: pq.write_table(table, path, row_group_size=9000),
    "no dictionaries": lambda table, path: pq.write_table(table, path, use_dictionary=False),
    "full dictionaries": lambda table, path: pq.write_table(
        table, path, dictionary_pagesize_limit=512, data_page_version="2.0", compression="zstd"
    ),
    "full dictionaries, small pages": lambda table, path: pq.write_table(
        table, path, dictionary_pagesize_limit=4096, data_page_size=100, write_batch_size=7
    ),
    "small pages": lambda table, path: pq.write_table(table, path, data_page_size=100),
    "duckdb": lambda table, path: duckdb.connect().from_arrow(table).write_parquet(str(path)),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "polars ipc": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "orc": lambda table, path: pyarrow.orc.write_table(table, path, stripe_size=1024),
    "feather": lambda table, path: pyarrow.feather.write_feather(table, path, chunksize=7000),
    "ipc stream": write_stream,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_gives_the_model_of_its_csv(many, tmp_path, writer):
    table, wanted = many
    WRITERS[writer](table, tmp_path / "data")
    for threads in (1, 3):
        assert fitted(tmp_path / f"run{threads}", tmp_path / "data", "--threads", threads) == wanted


@pytest.mark.parametrize("blank_rows", [0, 200_000])
def test_the_count_of_rows_in_a_footer_does_not_change_the_sample(tmp_path, blank_rows):
    """It takes more than twice the rows of a full sample. Blank rows make the count mislead."""
    draw = np.random.default_rng(0)
    table = pa.table({"label": draw.integers(0, 2, 80_000), "x": draw.integers(0, 10**6, 80_000)})
    pyarrow.csv.write_csv(table, text := tmp_path / "a.csv")
    blanks = pa.table({name: pa.nulls(blank_rows, pa.int64()) for name in table.column_names})
    data = parquet(tmp_path / "a.parquet", pa.concat_tables([table, blanks]))
    assert fitted(tmp_path / "run", data) == fitted(tmp_path / "text", text)


@pytest.mark.parametrize("later_bytes", [0, 200])
def test_the_size_of_a_text_does_not_change_the_sample(tmp_path, later_bytes):
    """Its rows are guessed from the first ones, which mislead if later rows are longer. A pipe has
    no size to guess from."""
    draw = np.random.default_rng(0)
    rows = [
        [at % 2, x, " " * later_bytes * (at > 15_000)] for at, x in enumerate(draw.random(80_000))
    ]
    data = save(tmp_path / "a.csv", [["label", "x", "note"], *rows])
    with data.open() as piped:
        assert fitted(tmp_path / "run", data) == fitted(tmp_path / "piped", "-", stdin=piped)


def test_a_cell_past_the_limit_takes_no_other_row_out_of_the_sample(tmp_path):
    """It comes after the rows that are all looked at, and is not one of the sample's."""
    draw = np.random.default_rng(0)
    words = ["a"] * 70_000
    words[69_005] = "x" * (2**20 + 1)
    table = pa.table({"label": draw.integers(0, 2, 70_000), "x": draw.random(70_000), "w": words})
    pyarrow.csv.write_csv(table, text := tmp_path / "a.csv")
    data = parquet(tmp_path / "a.parquet", table, row_group_size=1000)
    said = [fit(tmp_path / it.suffix[1:], it, "--skip-bad-rows").stderr for it in (text, data)]
    assert "the figures below are from" in said[0]
    assert said[0].splitlines()[0] == said[1].splitlines()[0]


def test_a_page_may_have_a_long_header(tmp_path):
    """It holds the page's least and greatest values."""
    rows = [ROWS[0], *([*row[:3], row[3] * 300, *row[4:]] for row in ROWS[1:])]
    data = parquet(tmp_path / "a.parquet", table_of(rows), data_page_size=1, write_batch_size=50)
    assert fitted(tmp_path / "run", data) == fitted(tmp_path / "csv", save(tmp_path / "a", rows))


@pytest.mark.slow
def test_a_wide_file_is_sampled_as_its_csv_is(tmp_path):
    """Most of its rows come after those that are all looked at."""
    draw = np.random.default_rng(0)
    columns = {f"x{at}": draw.integers(0, 10**4, 30_000) for at in range(200)}
    table = pa.table({"label": draw.integers(0, 2, 30_000), **columns})
    pyarrow.csv.write_csv(table, text := tmp_path / "a.csv")
    data = parquet(tmp_path / "a.parquet", table)
    assert fitted(tmp_path / "run", data) == fitted(tmp_path / "text", text)


START = datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC)
WORDS = ["a", " a ", "NA", "1.0", "007", "1e3", 'say "hi"', "x,\ny", "é", "e\u0301", "TRUE", "ab "]
REALS = [0.1, -0.0, 1e-40, 1e300, 2.5, float("nan"), 1 / 3, 123456.789, 1e15, -7.0]
# For each: the type, the value of a row's number, and how a CSV spells that value.
TYPES = {
    "int8": (pa.int8(), lambda n: n % 200 - 100, str),
    "long": (pa.int64(), lambda n: (n % 90 - 9) ** 9, str),
    "unsigned": (pa.uint64(), lambda n: 2**64 - 1 - n % 7, str),
    "double": (pa.float64(), lambda n: REALS[n % 10] * (1 + n // 10), repr),
    "float": (pa.float32(), lambda n: np.float32(n / 7), str),
    "decimal": (pa.decimal128(9, 2), lambda n: decimal.Decimal(n - 99) / 4, "{:.2f}".format),
    "flag": (pa.bool_(), lambda n: n % 3 == 0, lambda value: str(value).lower()),
    "words": (pa.string(), lambda n: WORDS[n % 12], str),
    "day": (pa.date32(), lambda n: START.date() + datetime.timedelta(n), str),
    "zoned": (
        pa.timestamp("ms", "Asia/Tokyo"),
        lambda n: START + datetime.timedelta(minutes=97 * n),
        lambda value: value.isoformat(),
    ),
}


@pytest.mark.parametrize(
    "flags",
    [(), ("--categorical", "int8,long,double,float,decimal"), ("--missing", "2.5,-93,a,nan")],
    ids=["inferred", "categorical", "missing"],
)
def test_each_type_gives_the_keys_of_its_text(tmp_path, flags):
    columns, texts = {"label": TABLE["label"]}, [[row[0] for row in ROWS[1:]]]
    for at, (name, (kind, value_of, text_of)) in enumerate(TYPES.items()):
        values = [None if n % 13 == at else value_of(n) for n in range(400)]
        columns[name] = pa.array(values, kind)
        texts.append(["" if value is None else text_of(value) for value in values])
    text = save(tmp_path / "a.csv", [list(columns), *zip(*texts, strict=True)])
    wanted = fitted(tmp_path / "text", text, *flags)
    forms = [{}, {"use_dictionary": False}, {"use_deprecated_int96_timestamps": True}]
    for at, form in enumerate(forms):
        data = parquet(tmp_path / f"{at}.parquet", pa.table(columns), **form)
        assert fitted(tmp_path / f"run{at}", data, *flags) == wanted


def test_uuids_and_json_are_read_as_their_text(tmp_path):
    """DuckDB marks them with Parquet's own types, and pyarrow also stores its schema."""
    ids = [None if n % 13 == 0 else uuid.uuid5(uuid.NAMESPACE_OID, str(n % 9)) for n in range(400)]
    notes = [f'{{"n":{n % 3}}}' for n in range(400)]
    plain = {"label": TABLE["label"], "id": [each and str(each) for each in ids], "note": notes}
    text = parquet(tmp_path / "text.parquet", pa.table(plain))
    wanted = fitted(tmp_path / "text", text)
    kept = run("predict", tmp_path / "text", text, "--keep", "id").stdout
    typed = plain | {
        "id": pa.array([each and each.bytes for each in ids], pa.uuid()),
        "note": pa.array(notes, pa.json_()),
    }
    parquet(tmp_path / "pyarrow.parquet", pa.table(typed))
    pyarrow.feather.write_feather(pa.table(typed), tmp_path / "a.arrow")
    query = duckdb.read_parquet(str(text)).select("label, id::uuid as id, note::json as note")
    query.write_parquet(str(tmp_path / "duckdb.parquet"))
    for name in ("pyarrow.parquet", "a.arrow", "duckdb.parquet"):
        assert fitted(tmp_path / f"{name}.run", tmp_path / name) == wanted
        assert run("predict", tmp_path / "text", tmp_path / name, "--keep", "id").stdout == kept


def test_lists_and_dictionaries_decide_their_columns_kinds(tmp_path):
    tags = [None if n % 9 == 0 else [f"t{n % 5}", "a|b"][: n % 3] for n in range(400)]
    table = TABLE.append_column("tags", pa.array(tags))
    table = table.append_column("vector", pa.array([[n / 8, 1 - n] for n in range(400)]))
    table = table.set_column(5, "visits", TABLE["visits"].dictionary_encode())
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    assert "a.arrow, column 8 (vector): a list" in fit(tmp_path / "a", tmp_path / "a.arrow").stderr
    wanted = fitted(tmp_path / "b", tmp_path / "a.arrow", "--vector", "vector")
    found = fields(tmp_path / "b")
    assert [found[name]["kind"] for name in ("tags", "visits")] == ["multi", "category"]
    data = parquet(tmp_path / "a.parquet", table)
    assert fitted(tmp_path / "c", data, "--vector", "vector", "--categorical", "visits") == wanted


@pytest.mark.parametrize("writer", ["pyarrow", "orc", "feather"])
def test_a_type_that_cannot_be_read_matters_only_if_it_is_used(trained, tmp_path, writer):
    nested = pa.array([[("k", {"a": 1})]] * 400, pa.map_(pa.string(), pa.struct({"a": pa.int8()})))
    WRITERS[writer](TABLE.add_column(1, "extra", nested), data := tmp_path / "data")
    assert f"{data}, column 2 (extra): its type (map) cannot be read" in refusal(tmp_path, data)
    fit(tmp_path / "run", data, "--ignore", "extra")
    text = trained.parent / "a.csv"
    assert run("predict", tmp_path / "run", data).stdout == run("predict", trained, text).stdout


@pytest.mark.parametrize("writer", ["pyarrow", "polars", "polars ipc", "orc"])
def test_strings_that_are_stored_as_binary_are_text(trained, tmp_path, writer):
    table = TABLE.set_column(3, "city", TABLE["city"].cast(pa.binary()))
    WRITERS[writer](table.append_column("hash", [[b"\x9f\0"] * 400]), data := tmp_path / "data")
    assert "(hash): byte 0x9f is not UTF-8 text; if the column is binary" in refusal(tmp_path, data)
    assert fitted(tmp_path / "run", data, "--ignore", "hash") == model_bytes(trained)


def test_a_column_that_is_not_used_is_not_decoded(trained, tmp_path):
    data = parquet(tmp_path / "a.parquet", TABLE.append_column("extra", TABLE["user"]))
    start = pq.read_metadata(data).row_group(0).column(6).dictionary_page_offset
    with open(data, "r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 40)
    assert f'{data}: Invalid: column "extra"' in refusal(tmp_path, data, code=1)
    assert len(run("predict", trained, data).stdout.split()) == 401


def test_a_row_of_nulls_is_blank_only_if_its_unused_cells_are_too(trained, tmp_path):
    nulls = pa.table({name: pa.nulls(1, TABLE[name].type) for name in TABLE.column_names})
    table = pa.concat_tables([TABLE[:250], nulls, TABLE[250:]])
    data = parquet(tmp_path / "a.parquet", table, row_group_size=100)
    assert fitted(tmp_path / "run", data) == model_bytes(trained)
    assert len(run("predict", trained, data).stdout.split()) == 402
    parquet(data, table.append_column("note", pa.array(["x"] * 401)), row_group_size=100)
    assert "a.parquet, row 251, column 1 (label)" in refusal(tmp_path, data, "--ignore", "note")


def test_many_unused_columns_can_be_read_beside_a_few(tmp_path):
    """A blank row has them read, in shorter batches."""
    flags = pa.array([None if at == 5 else at % 3 == 0 for at in range(20_000)])
    unused = {f"c{at}": pa.nulls(len(flags), pa.int64()) for at in range(200)}
    data = parquet(tmp_path / "a.parquet", pa.table({"label": flags, "flag": flags, **unused}))
    assert "on 19,999 rows" in fit(tmp_path / "run", data, "--features", "flag").stderr


def test_a_bad_value_is_named_by_file_row_and_column(trained, tmp_path):
    prices = [row[4] for row in MANY_ROWS[1:]]
    prices[15_000] = prices[19_000] = "dear"
    table = table_of(MANY_ROWS).set_column(4, "price", pa.array(prices))
    data = parquet(tmp_path / "a.parquet", table, row_group_size=12_000)
    said = run("eval", trained, data, code=2).stderr
    assert 'a.parquet, row 15001, column 5 (price): expected a number, found "dear"' in said
    assert "skipped 2 bad rows" in run("eval", trained, data, "--skip-bad-rows").stderr


def test_threads_that_wait_for_decoding_do_not_change_the_number_of_a_row(trained, tmp_path):
    table = pa.concat_tables([table_of(MANY_ROWS)] * 3)
    labels = pa.array([0] * (len(table) - 1) + [7])
    data = parquet(tmp_path / "a.parquet", table.set_column(0, "label", labels))
    for threads in (2, 3, 4, 8) * 2:
        said = run("eval", trained, data, "--threads", threads, code=2).stderr
        assert f"a.parquet, row {len(table)}, column 1 (label)" in said


@pytest.mark.parametrize(
    ("value", "cause"),
    [(b"caf\xe9", "byte 0xe9 is not UTF-8"), (b"x" * (2**20 + 1), "the cell is longer")],
    ids=["bytes", "long"],
)
def test_text_that_no_csv_could_hold_is_refused(trained, tmp_path, value, cause):
    cities = pa.array([b"Oslo"] * 399 + [value]).view(pa.string())
    data = parquet(tmp_path / "a.parquet", TABLE.set_column(3, "city", cities))
    assert f"row 400, column 4 (city): {cause}" in run("eval", trained, data, code=2).stderr


def test_a_float_on_the_edge_of_a_bin_falls_where_its_text_does(tmp_path):
    """Release 0.1 put edges on the sample's values, which a float32 is often just below."""
    stored = ROOT / "tests/compat/format-1"
    types = pyarrow.csv.ConvertOptions(column_types={"price": pa.float32()})
    table = pyarrow.csv.read_csv(stored / "clicks.csv", convert_options=types)
    floats = parquet(tmp_path / "a.parquet", table)
    assert predict(stored / "lr", floats) == predict(stored / "lr", stored / "clicks.csv")


def test_a_cell_past_the_limit_is_skipped_as_in_text(tmp_path):
    cities = TABLE["city"].to_pylist()
    cities[7] = cities[300] = "x" * (2**20 + 1)
    table = TABLE.set_column(3, "city", pa.array(cities))
    pyarrow.csv.write_csv(table, text := tmp_path / "a.csv")
    for data in text, parquet(tmp_path / "a.parquet", table):
        flags = ["--label", "label", "--max-steps", 5, "--skip-bad-rows", "--json"]
        done = run("train", data, "--out", tmp_path / data.suffix[1:], *flags)
        assert '"skipped_rows":2' in done.stdout.replace(" ", "")
    assert model_bytes(tmp_path / "csv") == model_bytes(tmp_path / "parquet")


@pytest.mark.parametrize("writer", ["pyarrow", "orc", "feather", "ipc stream"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, writer):
    WRITERS[writer](TABLE, data := tmp_path / "data")
    data.write_bytes(data.read_bytes()[:-500])
    assert f"cannot read {data}" in refusal(tmp_path, data, code=1 if "stream" in writer else 2)


def test_files_may_differ_in_format_order_and_types(trained, tmp_path):
    parquet(tmp_path / "0.parquet", pa.table({"other": pa.array([], pa.int8())}))
    parquet(tmp_path / "1.parquet", TABLE[:100])
    pyarrow.orc.write_table(TABLE[100:200].select([5, 4, 3, 2, 1, 0]), tmp_path / "2.orc")
    save(tmp_path / "3.csv", [ROWS[0], *ROWS[201:301]])
    parquet(tmp_path / "4.parquet", TABLE[300:].cast(pa.schema(dict.fromkeys(ROWS[0], "string"))))
    files = sorted(tmp_path.iterdir())
    assert fitted(tmp_path / "run", *files) == model_bytes(trained)
    parquet(files[4], TABLE.drop_columns("item"))
    assert f'{files[4]} has no column "item"' in refusal(tmp_path, *files)


def test_only_training_takes_a_pipe_and_nothing_takes_a_wrapped_file(trained, tmp_path):
    content = parquet(tmp_path / "a.parquet", TABLE).read_bytes()
    assert fitted(tmp_path / "run", "-", input=content) == model_bytes(trained)
    assert "streamed from a pipe" in run("eval", trained, "-", input=content, code=2).stderr
    wrapped = save(tmp_path / "a.gz", gzip.compress(content))
    assert "is Parquet; name it by itself, and decompress it" in refusal(tmp_path, wrapped)


def test_partition_folders_give_columns_also_when_one_is_named(tmp_path):
    for at, hour in enumerate(["07", "12"]):
        parquet(tmp_path / f"data/hour={hour}/part.parquet", TABLE[at * 200 : at * 200 + 200])
    (tmp_path / "data/_SUCCESS").touch()
    whole = parquet(tmp_path / "a.parquet", TABLE.append_column("hour", [[7] * 200 + [12] * 200]))
    out, flags = tmp_path / "run", ("--categorical", "hour")
    assert fitted(out, tmp_path / "data", *flags) == fitted(tmp_path / "whole", whole, *flags)
    one = run("predict", out, tmp_path / "data/hour=07", "--keep", "hour").stdout
    assert parse(one) == parse(run("predict", out, whole, "--keep", "hour").stdout)[:201]


@pytest.mark.parametrize("name", ["a.csv", "part-00000"])
def test_a_directory_that_also_holds_text_gives_only_that(trained, tmp_path, name):
    parquet(tmp_path / "data/a.parquet", TABLE)
    save(tmp_path / "data" / name, ROWS)
    assert "with a glob such as '**/*.parquet'" in fit(tmp_path / "run", tmp_path / "data").stderr
    assert model_bytes(tmp_path / "run") == model_bytes(trained)


def test_a_directory_gives_the_files_of_every_writer_and_none_of_their_markers(trained, tmp_path):
    for at, name in enumerate(["a.snappy.parquet", "b_00001_athena", "c.0.parq", "d.parquet.gzip"]):
        parquet(tmp_path / "data/day=1" / name, TABLE[at * 100 : at * 100 + 100])
    for marker in ("day=1_$folder$", "done"):
        save(tmp_path / "data" / marker, b"")
    done = run("predict", trained, tmp_path / "data", "--keep", "day")
    wanted = parse(run("predict", trained, trained.parent / "a.csv").stdout)[1:]
    assert parse(done.stdout)[1:] == [["1", *row] for row in wanted]
    assert "done: it is empty" in done.stderr
    assert "$folder$" not in done.stderr


@pytest.mark.parametrize(
    ("log", "title"),
    [
        ("_delta_log/00000000000000000000.json", "Delta Lake"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/00000-1f.metadata.json", "Iceberg"),
        ("metadata/schema.json", None),
    ],
)
def test_a_table_that_keeps_replaced_files_gets_one_warning(trained, tmp_path, log, title):
    parquet(tmp_path / "lake/plain/a.parquet", TABLE)
    save(tmp_path / "lake/t" / log, b"{}")
    files = [parquet(tmp_path / f"lake/t/data/day={day}/a.parquet", TABLE) for day in (1, 2)]

    def warnings(*words, cwd=tmp_path):
        return run(*words, cwd=cwd).stderr.count(f" {title} table" if title else "is the log of")

    wanted = 1 if title else 0
    assert warnings("train", "lake/t", *QUICK, "--label", "label", "--out", "run") == wanted
    for data in ("lake", "lake/t/data/day=2", "lake/t/**/*.parquet"):
        assert warnings("eval", trained, data) == wanted
    assert warnings("eval", trained, "data", cwd=tmp_path / "lake/t") == wanted
    assert warnings("eval", trained, *files) == 0
    following = ["--follow", "--label", "label", "--batch", 400, "--max-steps", 2]
    assert warnings("train", "lake/t", *following, "--out", "followed") == wanted


@pytest.mark.parametrize(
    ("glob", "wanted"),
    [
        ("d/day=*", "1a 1b 2a 2c"),
        ("d/day=[2]/*", "2a 2c"),
        ("d/*/a.parquet", "1a 2a"),
        ("d/*/*/", "2c"),
        ("**/[bc].parquet", "1b 2c"),
        ("d/day=?/_*", "1_t"),
    ],
)
def test_a_glob_gives_its_files_in_order_with_their_folders(trained, tmp_path, glob, wanted):
    for name in ("1/b", "2/x/c", "1/a", "2/a", "1/_t", "1/.h"):
        table = TABLE[:1].append_column("name", [[name.split("/")[-1]]])
        parquet(tmp_path / f"d/day={name}.parquet", table)
    kept = parse(run("predict", trained, glob, "--keep", "day,name", cwd=tmp_path).stdout)
    assert " ".join(day + name for day, name, _ in kept[1:]) == wanted


@pytest.mark.parametrize("words", [["s3a://logs/a"], ["gs://logs/*"], ["s3a://logs/", "--follow"]])
def test_a_url_of_another_scheme_is_refused_as_that(tmp_path, words):
    done = run("train", *words, "--label", "label", "--out", tmp_path / "run", code=2)
    assert "local paths and s3:// URLs, and no other URLs" in done.stderr


def test_a_name_with_wildcards_is_a_glob_only_if_no_file_has_it(trained, tmp_path):
    save(tmp_path / "a1.csv", ROWS[:9])
    assert fitted(tmp_path / "run", save(tmp_path / "a[1].csv", ROWS)) == model_bytes(trained)
    assert "*.orc matches no table" in refusal(tmp_path, tmp_path / "*.orc")


def test_a_join_takes_parquet_and_a_glob_takes_the_join(tmp_path, start):
    with Pair(tmp_path, start) as pair:
        sides = parties.table(range(400), "city"), parties.table(range(1, 200, 2), "shop")
        for name in ("text", "typed"):
            pair.write(*sides)
            for file in tmp_path.glob("*.csv") if name == "typed" else ():
                pq.write_table(pyarrow.csv.read_csv(file), file)
            pair.join(*PLAIN, "--fresh", "--negatives", 0.5, leader=("--out", tmp_path / name))
    assert {file.read_bytes()[:4] for file in tmp_path.glob("*.csv")} == {b"PAR1"}
    wanted = fitted(tmp_path / "run", tmp_path / "text")
    assert fitted(tmp_path / "other", tmp_path / "typed/block-*") == wanted


def test_predictions_in_parquet_are_those_of_the_csv(trained, tmp_path):
    data = save(tmp_path / "a.csv", [*ROWS, ["1", "u1", "i1", "Oslo", "dear", "1"]])
    flags = ["--keep", "city", "--explain", 1, "--skip-bad-rows"]
    run("predict", trained, data, *flags, "--out", tmp_path / "scores.parquet")
    header, *rows = parse(run("predict", trained, data, *flags).stdout)
    written = pq.read_table(tmp_path / "scores.parquet")
    assert written.column_names == header
    kinds = ["string", "float", "string", "float", "float", "float"]
    assert list(map(str, written.schema.types)) == kinds
    for kind, column, texts in zip(kinds, written.columns, zip(*rows, strict=True), strict=True):
        read = np.float32 if kind == "float" else str
        assert column.to_pylist() == [read(text) if text else None for text in texts]


def test_a_failed_prediction_leaves_the_old_parquet_file(trained, tmp_path):
    data = save(tmp_path / "a.csv", [*ROWS, ["1", "u1", "i1", "Oslo", "dear", "1"]])
    run("predict", trained, data, "--out", out := save(tmp_path / "b.parquet", b"old"), code=2)
    assert sorted(tmp_path.iterdir()) == [data, out]
    assert out.read_bytes() == b"old"


def test_without_the_module_text_works_and_the_error_says_how_to_get_it(trained, tmp_path):
    (tmp_path / "bin").mkdir()
    alone = [shutil.copy(MUSTER, tmp_path / "bin"), "eval", trained]
    subprocess.run([*alone, trained.parent / "a.csv"], check=True, capture_output=True)
    data = parquet(tmp_path / "a.parquet", TABLE)
    done = subprocess.run([*alone, data], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{data} needs Muster's module" in done.stderr
    assert "scripts/setup arrow" in done.stderr


# A child's peak includes that of the process which it was forked from, so that must be small.
PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_kib(*words):
    return int(subprocess.check_output([sys.executable, "-c", PEAK_KIB, *command(*words)]))


def noise(rows, columns):
    draw = np.random.default_rng(0)
    numbers = {f"x{at}": draw.random(rows) for at in range(columns)}
    return pa.table({"label": draw.integers(0, 2, rows), **numbers})


@pytest.mark.slow
@pytest.mark.parametrize("group_rows", [100_000, 1_500_000])
def test_memory_grows_with_neither_a_file_nor_a_row_group(tmp_path, group_rows):
    def peak_on(rows):
        table = noise(rows, 2)
        few_values = np.random.default_rng(0).integers(0, 32, rows, np.int8)  # Small pages.
        for at in range(20):
            table = table.append_column(f"few{at}", [few_values])
        data = parquet(tmp_path / "a.parquet", table, row_group_size=group_rows)
        if not (tmp_path / "run").exists():
            fit(tmp_path / "run", data)
        return peak_kib("predict", tmp_path / "run", data, "--threads", 1, "--out", os.devnull)

    small = peak_on(200_000)
    assert peak_on(1_500_000) < small + 8_000  # Either sort of column grows by 16,000 KiB or more.


def test_max_memory_covers_what_arrow_takes(tmp_path):
    data = parquet(tmp_path / "a.parquet", noise(60_000, 24))
    said = refusal(tmp_path, data, "--max-memory", "90M", code=1)
    assert f"cannot read {data}: " in said
    assert "it needs more memory than is left for reading; raise --max-memory" in said
    words = ["train", data, *QUICK, "--label", "label", "--out", tmp_path / "run"]
    assert peak_kib(*words, "--max-memory", "240M") < 240 * 1024
