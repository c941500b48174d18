"""Bad input gets exit 2 and a message with the file, line, column and cause."""

import gzip
import json
import os
import random
import resource

import pytest
from harness import click_rows, model_bytes, run
from tables import ROWS, fit, fitted, save, spell, with_cell, with_column, zstd

HEADER = ROWS[0]
CLEAN = spell(ROWS)
MIB = 2**20


def with_line_7(line):
    return spell(ROWS[:6]) + line + b"\n" + spell(ROWS[7:])


# Faults of one row, which can be skipped: the file, and the message after "line 7, ".
BAD_ROWS = {
    "label z": (with_cell(ROWS, 7, "label", "z"), "column 1 (label): expected a label of 0/1"),
    "label NaN": (with_cell(ROWS, 7, "label", "NaN"), "column 1 (label): expected a label"),
    "label 2": (with_cell(ROWS, 7, "label", "2"), "column 1 (label): expected a label"),
    "label 1.5": (with_cell(ROWS, 7, "label", "1.5"), "column 1 (label): expected a label"),
    "no label": (with_cell(ROWS, 7, "label", ""), "column 1 (label): expected a label"),
    "text for a number": (
        with_cell(ROWS, 7, "price", "#DIV/0!"),
        'column 5 (price): expected a number, found "#DIV/0!"',
    ),
    "too few cells": (with_line_7(b"1,u1,i1,Oslo,2.5"), "column 6: expected 6 cells, found 5"),
    "too many cells": (with_line_7(b"1,u1,i1,Oslo,2,5,1"), "column 7: expected 6 cells, found 7"),
    "shifted cells": (with_line_7(b"1,u1,i1,Oslo,2,5,"), "column 7: expected 6 cells, found 7"),
    "text after a quote": (with_line_7(b'1,u1,i1,"a,b"c,2,5'), "column 4: text follows the quote"),
    "long cell": (
        with_cell(ROWS, 7, "city", "x" * (MIB + 1)),
        "column 4: the cell is longer than the limit of 1 MiB",
    ),
}

# Faults of a whole file, which cannot: the file, the message after its name, and any flags.
BAD_FILES = {
    "open quote": (with_line_7(b'1,u1,i1,"Oslo,2,5'), ", line 7, column 4: the quote that opens"),
    "open quote in the header": (b'\nlabel,"user\n1,2\n', ", line 2, column 2: the quote"),
    "Latin-1": (with_line_7(b"1,u1,i1,Malm\xf6,2,5"), ", line 7: byte 0xf6 is not UTF-8"),
    "NUL": (with_line_7(b"1,u1,i1,Oslo\0,2,5"), ", line 7: byte 0x00 is not UTF-8"),
    "UTF-16": (CLEAN.decode().encode("utf-16"), ", line 1: byte 0xff is not UTF-8"),
    "wrong encoding": (
        with_line_7(b"1,u1,i1,\x81,2,5").replace(b"\n", b"\r\n"),
        ", line 7: this is not cp1252 text",
        *("--encoding", "cp1252"),
    ),
    "two names alike": (
        [[*row, row[3].upper()] for row in ROWS],
        ', line 1: columns 4 and 7 are both named "city"',
    ),
    "no header": (ROWS[1:], " has no column"),
    "ambiguous number": (
        spell(
            with_cell(with_column(ROWS, "price", lambda _: "5"), 7, "price", "1.234"),
            delimiter=";",
        ),
        ', line 7, column 5 (price): "1.234" is ambiguous',
    ),
    "three classes": (
        with_cell(with_cell(ROWS, 2, "label", "0"), 7, "label", "-1"),
        ", line 7, column 1 (label): the labels include both 0 and -1",
    ),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    out = tmp_path_factory.mktemp("model") / "run"
    fit(out, "-", input=CLEAN)
    return out


def refusal(tmp_path, *args, **keywords):
    """The message of a training run that must exit with 2 and leave no model."""
    done = fit(tmp_path / "refused", *args, code=2, **keywords)
    assert not (tmp_path / "refused" / "model.safetensors").exists()
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize("fault", BAD_ROWS)
def test_a_bad_row_in_the_second_file_is_named_or_skipped(fault, model, tmp_path):
    content, cause = BAD_ROWS[fault]
    first, second = save(tmp_path / "1.csv", CLEAN), save(tmp_path / "2.csv", content)
    message = f"{second}, line 7, {cause}"
    assert message in refusal(tmp_path, first, second)
    assert message in run("eval", model, first, second, code=2).stderr

    done = fit(tmp_path / "run", first, second, "--skip-bad-rows", "--json")
    assert f"skipped 1 bad row, such as {message}" in done.stderr
    assert json.loads(done.stdout)["rows"] == 799
    assert json.loads(done.stdout)["skipped_rows"] == 1


def test_skipping_bad_rows_gives_the_model_of_the_file_without_them(model, tmp_path):
    bad = [["z", *ROWS[1][1:]], ["1", "short"], [*ROWS[1], "long"]]
    data = spell([*ROWS[:100], *bad, *ROWS[100:]])
    assert fitted(tmp_path / "run", "-", "--skip-bad-rows", input=data) == model_bytes(model)


@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_refused_even_when_bad_rows_are_skipped(fault, model, tmp_path):
    content, cause, *flags = BAD_FILES[fault]
    data = save(tmp_path / "data.csv", content)
    assert f"{data}{cause}" in refusal(tmp_path, data, "--skip-bad-rows", *flags)
    assert f"{data}{cause}" in run("eval", model, data, "--skip-bad-rows", *flags, code=2).stderr


@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_line_number_counts_titles_blank_lines_and_lines_in_cells(newline, threads, tmp_path):
    before = b"Title\n\nlabel,x\n" + b'1,"two\nlines"\n\n0,one\n' * 60_000
    data = (before + b"z,first\n" + b"0,one\nz,later\n" * 30_000).replace(b"\n", newline)
    message = refusal(tmp_path, "-", "--threads", threads, input=data)
    assert "standard input, line 240004, column 1" in message


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"", [], "is empty"),
        (b"\n \n", [], "is empty"),
        ([HEADER], [], "has a header but no rows"),
        (b"label\n0\n1\n", [], "has no column to learn from"),
        (b"label,x\nz,1\n", ["--skip-bad-rows"], "every row is bad"),
        (b"label,x\n1,a\n1,b\n", [], "a model needs both classes"),
        (ROWS, ["--positive", "click"], 'no training row has --positive "click"'),
        (ROWS, ["--ignore", "town"], 'no column "town" for --ignore; its columns are: label, user'),
        (ROWS, ["--multi", "city", "--numeric", "city"], "given to both --numeric and --multi"),
        (ROWS, ["--numeric", "user"], "line 2, column 2 (user): expected a number"),
        (ROWS, ["--encoding", "runes"], "--encoding runes is not one"),
        (ROWS[1:], ["--columns", "label,user"], "line 1, column 3: expected 2 cells, found 6"),
    ],
)
def test_data_that_cannot_train_says_why(content, flags, message, tmp_path):
    assert message in refusal(tmp_path, save(tmp_path / "data.csv", content), *flags)


@pytest.mark.parametrize("weight", ["-1", "", "NaN", "inf", "1e13", "heavy"])
def test_a_weight_outside_its_range_is_a_bad_row(weight, tmp_path):
    data = spell(with_cell(ROWS, 7, "visits", weight))
    message = refusal(tmp_path, "-", "--weight", "visits", input=data)
    assert "line 7, column 6 (visits): expected a weight from 0 to 1e+12" in message


@pytest.mark.parametrize("kind", ["lr", "fm", "deepfm"])
def test_extreme_numbers_and_weights_give_finite_predictions(kind, tmp_path):
    draw = random.Random(1)
    prices = ["inf", "-inf", "1e308", "-1e308", "1e999", "1e-320", "NaN", "0"]
    rows = with_column(ROWS, "price", lambda _: draw.choice(prices))
    data = spell(with_column(rows, "visits", lambda _: draw.choice(["0", "1e-40", "1", "1e12"])))
    flags = ["--label", "label", "--weight", "visits", "--model", kind, "--epochs", 3]
    run("train", "-", "--out", tmp_path / "run", *flags, input=data)
    scores = run("predict", tmp_path / "run", "-", input=data).stdout.split()[1:]
    assert [0 <= float(score) <= 1 for score in scores] == [True] * 400


def test_a_path_with_no_table_is_named(tmp_path):
    assert f"cannot read {tmp_path}/absent.csv" in refusal(tmp_path, tmp_path / "absent.csv")
    save(tmp_path / "data" / "a.avro", b"Obj\x01")
    assert f"{tmp_path}/data holds no .csv" in refusal(tmp_path, tmp_path / "data")


def test_a_later_file_must_have_the_columns_of_the_first(tmp_path):
    second = save(tmp_path / "2.csv", [row[:-1] for row in ROWS])
    message = refusal(tmp_path, save(tmp_path / "1.csv", ROWS), second)
    assert f'{second} has no column "visits"' in message


@pytest.mark.parametrize(("pack", "name"), [(gzip.compress, "gzip"), (zstd, "zstd")])
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: data[:6], id="cut at the start"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut in half"),
        pytest.param(lambda data: data[:-1], id="last byte lost"),
        pytest.param(lambda data: data + data[:20], id="second part cut"),
        pytest.param(lambda data: data + b"1,u1,i1,Oslo,2,5\n", id="text appended"),
        pytest.param(lambda data: data[:999] + bytes([data[999] ^ 4]) + data[1000:], id="one bit"),
    ],
)
def test_a_damaged_compressed_file_is_refused(pack, name, damage, model, tmp_path):
    data = save(tmp_path / "data", damage(pack(CLEAN)))
    message = f"{data} is a damaged {name} file"
    assert message in refusal(tmp_path, data, "--skip-bad-rows")
    assert message in run("predict", model, data, code=2).stderr


@pytest.mark.parametrize("pack", [gzip.compress, zstd])
def test_a_compressed_file_cut_far_from_its_start_is_refused(pack, tmp_path):
    data = pack(CLEAN + spell(ROWS[1:]) * 300)[:-3]
    assert "it is cut short" in refusal(tmp_path, "-", input=data)


def cap_memory_and_time():
    resource.setrlimit(resource.RLIMIT_DATA, (256 * MIB, 256 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


LONG_ROWS = (b"1," + b"x" * 100_000 + b",,,,\n") * 100  # The first pass skims what follows them.


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (CLEAN + b"1,", "line 402: the row is longer than the limit of 8 MiB"),
        (CLEAN + b'1,"' + b"x\n" * 999, "line 402: the row is longer than the limit of 8 MiB; is"),
        (CLEAN + LONG_ROWS + b"1,", "line 502: the row is longer than the limit of 8 MiB"),
        (b"x" * 2 * MIB, "line 1: no header row ends within the limit of 100 lines and 1 MiB"),
        (b"\n" * 100 + CLEAN, "line 1: no header row ends within the limit of 100 lines"),
        (spell([["label", *range(4096)]]), "line 1: more than the limit of 4,096 columns"),
        (CLEAN + b"1," + b"x" * (MIB + 1) + b",,,,\n", "line 402, column 2: the cell is longer"),
    ],
    ids=["row", "open quote", "late row", "header bytes", "header lines", "columns", "cell"],
)
def test_a_limit_is_enforced_without_reading_on(start, message, model, tmp_path):
    data = save(tmp_path / "data.csv", start)
    os.truncate(data, 2**40)  # A hole, which takes no disk and could not be read in time.
    try:
        for words in (
            ["train", data, "--label", "label", "--out", tmp_path / "run"],
            ["predict", model, data],
        ):
            done = run(*words, "--threads", 2, code=2, preexec_fn=cap_memory_and_time)
            assert f"{data}, {message}" in done.stderr
    finally:
        data.unlink()


@pytest.mark.parametrize(
    "content",
    [
        [["label", "x"], [0, "x" * MIB], [1, "y"]],
        [["label", *"abcdefgh"], [0, *["x" * (MIB - 2)] * 8], [1, *"abcdefgh"]],
        [["label", *range(4095)], [0] * 4096, [1] * 4096],
        b"\n" * 99 + b"label,x\n0,a\n1,b\n",
    ],
    ids=["cell", "row", "columns", "header lines"],
)
def test_input_just_within_a_limit_trains(content, tmp_path):
    done = fit(tmp_path / "run", save(tmp_path / "data.csv", content), "--json")
    assert json.loads(done.stdout)["rows"] == 2


def test_input_changed_behind_the_same_size_and_time_is_noticed(tmp_path):
    data = save(tmp_path / "data.csv", CLEAN)
    before, facts = fitted(tmp_path / "run", data), data.stat()
    save(data, CLEAN.replace(b"Oslo", b"Lima", 1))
    os.utime(data, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert "the input data has changed" in fit(tmp_path / "run", data, code=2).stderr
    assert model_bytes(tmp_path / "run") == before
    assert fitted(tmp_path / "run", data, "--fresh") == fitted(tmp_path / "new", data) != before


def test_mangled_files_are_read_or_refused_but_never_crash(model):
    draw = random.Random(1)
    pieces = [b'"', b'""', b",", b";", b"\t", b"\n", b"\r", b" ", b"-", b"e9", b".", b"|", b""]
    codes = set()
    for _ in range(100):
        data = bytearray(spell(click_rows(8)))
        for _ in range(draw.randrange(1, 12)):
            at = draw.randrange(len(data))
            data[at : at + draw.randrange(4)] = draw.choice(pieces)
        flags = ["--skip-bad-rows", "--keep", "city"]
        codes.add(run("predict", model, "-", *flags, input=bytes(data), code=None).returncode)
    assert codes == {0, 2}
