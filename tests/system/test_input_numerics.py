"""Smooth numbers and vectors, whose cells stand for weighted keys."""

import json
import random

import pytest
from harness import model_bytes, result, run
from tables import fields, fit, save, scores, spell, with_cell, with_column

DRAW = random.Random(1)
VECTORS = [[round(DRAW.gauss(100, 10), 2) for _ in range(3)] for _ in range(300)]
ROWS = [["label", "v"], *([int(vector[0] > vector[2]), vector] for vector in VECTORS)]
SMOOTH = ("--model", "deepfm", "--numbers", "smooth")
BARS = with_column(ROWS, "v", lambda vector: "|".join(map(str, vector)))


def test_smooth_numbers_are_the_same_on_the_fast_path_and_the_slow(tmp_path):
    draw = random.Random(2)
    counts = [draw.choice(["", -3, 0, 1, 7, 1023, 1024, draw.randrange(10**6)]) for _ in range(900)]
    rows = [["label", "n", "tag"], *([at % 2, count, at % 3] for at, count in enumerate(counts))]
    slow = with_column(rows, "n", lambda count: f"{count}.0e0" if count != "" else "NA")
    for name, content in (("fast", rows), ("slow", slow)):
        fit(tmp_path / name, save(tmp_path / "data.csv", content), *SMOOTH)
    assert len(fields(tmp_path / "fast")["n"]["knots"]) > 5
    assert model_bytes(tmp_path / "fast") == model_bytes(tmp_path / "slow")


def test_a_smooth_number_varies_within_a_bin_and_is_still_watched_for_drift(tmp_path):
    rows = [["label", "x"], *([int(at % 100 < at / 10), at + 0.5] for at in range(1000))]
    data = save(tmp_path / "data.csv", rows)
    for numbers, least, most in (("bins", 16, 16), ("smooth", 500, 1000)):
        fit(tmp_path / numbers, data, "--model", "deepfm", "--numbers", numbers)
        found, messages = scores(tmp_path / numbers, data)
        assert least <= len(set(found)) <= most
        assert "warning" not in messages
    for change, message in ((lambda x: x * 100, "far out of range"), (lambda x: "", "is missing")):
        changed = save(tmp_path / "changed.csv", with_column(rows, "x", change))
        assert message in scores(tmp_path / "smooth", changed)[1]


def fit_vectors(out, rows, *flags, code=0):
    data = save(out.with_suffix(".csv"), rows)
    return fit(out, data, "--vector", "v", "--epochs", 10, *flags, code=code).stderr


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("vectors") / "run"
    assert "warning" not in fit_vectors(out, BARS)
    return out


def test_a_vector_is_centred_scaled_and_learned(trained):
    field = fields(trained)["v"]
    assert field["centre"] == pytest.approx([100] * 3, abs=2)
    assert field["scale"] == pytest.approx(300**-0.5, rel=0.1)
    assert result("eval", trained, trained.with_suffix(".csv"))["auc"] > 0.98


@pytest.mark.parametrize(
    "content",
    [
        with_column(ROWS, "v", json.dumps),
        with_column(ROWS, "v", lambda vector: "[{:9}  {:.6e}\n {}]".format(*vector)),
        with_column(ROWS, "v", lambda vector: f"[{', '.join(f'np.float32({x})' for x in vector)}]"),
        with_column(ROWS, "v", lambda vector: f"array({vector}, dtype=float32)"),
        with_column(ROWS, "v", lambda vector: "WrappedArray({}, {}, {})".format(*vector)),
        spell(BARS, delimiter=";").replace(b".", b","),
        with_column(ROWS, "v", "DenseVector({})".format),
        with_column(ROWS, "v", lambda vector: [vector]),
        with_column(ROWS, "v", lambda vector: "{},{},{}".format(*vector)),
        with_column(ROWS, "v", lambda vector: "{}  {} {}".format(*vector).replace(".", ",")),
    ],
    ids=range(10),
)
def test_every_spelling_of_a_vector_gives_the_same_model(trained, tmp_path, content):
    fit_vectors(tmp_path / "run", content)
    assert model_bytes(tmp_path / "run") == model_bytes(trained)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1|2", "expected a vector of length 3, found one of length 2"),
        ("[1, nan, 3]", 'value 2 is "nan"'),
        ("1|1e39|3", 'value 2 is "1e39"'),
        ("1||3", "value 2 is NaN or missing"),
        ("[1. 2. ... 9.]", "NumPy has shortened"),
        ("0.5^1^2", "--list-separator"),
        ("(3,[0,2],[1.0,2.0])", "sparse vector"),
        ("|".join(["1"] * 4097), "limit of 4096"),
    ],
    ids=range(8),
)
def test_a_wrong_vector_is_refused_by_line_even_in_the_first_row(trained, tmp_path, cell, message):
    rows = with_cell(BARS, 2, "v", cell)
    log = fit_vectors(tmp_path / "run", rows, code=2)
    assert "line 2, column 2 (v)" in log
    assert message in log
    assert message in run("predict", trained, tmp_path / "run.csv", code=2).stderr
    assert "skipped 1 " in fit_vectors(tmp_path / "run", rows, "--skip-bad-rows")


def test_a_missing_vector_is_the_centre_and_changed_ones_get_a_warning(trained, tmp_path):
    rows = [
        ["label", "v"],
        *([0, cell] for cell in ("", "NA", "[]", fields(trained)["v"]["centre"])),
    ]
    assert len(set(scores(trained, save(tmp_path / "few.csv", rows))[0])) == 1
    for change, message in ((lambda v: [x / 100 for x in v], "far out"), (lambda v: "", "missing")):
        changed = save(tmp_path / "changed.csv", with_column(ROWS, "v", change))
        assert message in scores(trained, changed)[1]


def test_a_column_of_vectors_that_lacks_its_flag_is_marked(tmp_path):
    assert "use --vector" in fit(tmp_path / "run", save(tmp_path / "data.csv", ROWS)).stderr
