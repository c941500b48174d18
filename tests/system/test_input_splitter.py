"""The splitter finds the cells that other CSV readers find. `predict --keep` shows them."""

import csv
import json
import random

import pytest
from harness import ROOT, run
from tables import fit, parse, save, spell

SPECTRUM = ROOT.parent / "shared" / "data" / "csv-spectrum"
PIECES = [*"ab1 ,;\t|", '"', '"', '""', "\n", "\r\n", "é", "東", "word" * 5]
DIALECTS = [
    {"delimiter": ",", "lineterminator": "\n"},
    {"delimiter": "\t", "lineterminator": "\r\n"},
    {"delimiter": ";", "lineterminator": "\r\n", "quoting": csv.QUOTE_ALL},
]


def model_of(folder, column):
    fit(folder / "run", save(folder / "train.csv", [["label", column], [0, "x"], [1, "y"]]))
    return folder / "run"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return model_of(tmp_path_factory.mktemp("model"), "a")


def cells(model, data, names, *flags, **keywords):
    done = run("predict", model, data, "--keep", ",".join(names), *flags, **keywords)
    return [row[:-1] for row in parse(done.stdout)]


def random_rows(seed):
    """Over 2 MB, in stretches of plain rows, short awkward cells and cells of many lines."""
    draw = random.Random(seed)
    rows = [["a", "b", "c", "n"]]
    for count, pieces, longest in [(9000, "abc12", 20), (6000, PIECES, 12), (25, PIECES, 9000)] * 2:
        for _ in range(count):
            row = ["".join(draw.choices(pieces, k=draw.randrange(longest))) for _ in range(3)]
            row.insert(draw.randrange(4), str(len(rows)))  # So that no row is blank.
            rows.append(row)
    return rows


@pytest.fixture(scope="module", params=range(len(DIALECTS)))
def random_file(request, tmp_path_factory):
    dialect = DIALECTS[request.param]
    path = save(tmp_path_factory.mktemp("csv") / "r", spell(random_rows(request.param), **dialect))
    assert path.stat().st_size > 2**21
    with open(path, newline="", encoding="utf-8") as file:
        return path, list(csv.reader(file, **dialect))


@pytest.mark.parametrize("kernel", ["portable", "avx2", "avx512"])
def test_random_files_split_as_python_splits_them(kernel, model, random_file):
    if "cannot run" in run("predict", model, "-", "--kernel", kernel, input=b"", code=None).stderr:
        pytest.skip(f"this processor has no {kernel}")
    path, expected = random_file
    for threads in [1, 2, 5]:
        assert cells(model, path, expected[0], "--kernel", kernel, "--threads", threads) == expected


def test_a_chunk_may_end_at_any_byte_of_a_row(model):
    row = b'"x""\r\n,""",5" y,""\r\n'
    count = 2**17 // len(row) + 2
    for shift in range(1, len(row) + 1):
        data = b"a,b,c\r\n" + b"p" * shift + b",,\r\n" + row * count
        found = cells(model, "-", "abc", input=data)
        assert found[2:] == [['x"\r\n,"', '5" y', ""]] * count, shift


@pytest.mark.parametrize(
    ("written", "cell"),
    [
        ('5" disk', '5" disk'),
        ('say "hi"', 'say "hi"'),
        ('"Big" deal', '"Big" deal'),
        ('"Big" or "small"', '"Big" or "small"'),
        ('  "x, y"  ', "x, y"),
        ('""""', '"'),
    ],
)
def test_a_stray_quote_is_text(written, cell, model):
    data = f"a,b\n{written},1\n2,{written}\n".encode()
    assert cells(model, "-", "ab", input=data)[1:] == [[cell, "1"], ["2", cell]]


@pytest.mark.skipif(not SPECTRUM.is_dir(), reason="csv-spectrum is not beside the project")
def test_csv_spectrum_gives_its_expected_cells(tmp_path):
    files = sorted(SPECTRUM.glob("csvs/*.csv"))
    assert files
    for path in files:
        records = json.loads((SPECTRUM / "json" / f"{path.stem}.json").read_bytes())
        names = list(records[0])
        found = cells(model_of(tmp_path / path.stem, names[0]), path, names)
        assert [dict(zip(names, row, strict=True)) for row in found[1:]] == records, path.name
