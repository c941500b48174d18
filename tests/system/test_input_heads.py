"""How labels, probabilities and targets are named and read."""

import random

import pytest
from harness import model_bytes, result, run
from tables import fields, save, schema_of, scores, spell, with_cell, with_column

QUICK = ("--epochs", 1, "--holdout", 0, "--threads", 1)
DRAW = random.Random(1)
ROWS = [["click", "buy", "stars", "spend", "city", "price"]] + [
    [at % 2, at // 2 % 2 if at % 2 else "", 1 + at % 5, at % 7 / 2, f"c{at % 3}", DRAW.random()]
    for at in range(120)
]
ONLY = ("--features", "city,price")


def fit(tmp_path, rows, *flags, out="run", code=0):
    data = save(tmp_path / "data.csv", rows)
    return run("train", data, "--out", tmp_path / out, *QUICK, *flags, code=code).stderr


def test_a_few_probabilities_among_plain_labels_are_learned_and_move_no_other_row(tmp_path):
    rows = [["y", "x"]] + [
        [0.3, "soft"] if at % 10 == 9 else [at % 2, at % 2] for at in range(3000)
    ]
    flags = ("--label", "y", "--model", "lr", "--epochs", 30)
    fit(tmp_path, rows, *flags)
    (zero, one, soft), _ = scores(tmp_path / "run", save(tmp_path / "new.csv", b"x\n0\n1\nsoft\n"))
    assert (zero, one, soft) == pytest.approx((0, 1, 0.3), abs=0.05)


def test_probabilities_and_targets_take_decimal_commas(tmp_path):
    rows = with_column(ROWS, "click", lambda label: label * 0.75)
    flags = ("--label", "click", "--target", "spend", *ONLY)
    fit(tmp_path, rows, *flags)
    fit(tmp_path, spell(rows, delimiter=";").replace(b".", b","), *flags, out="commas")
    assert model_bytes(tmp_path / "commas") == model_bytes(tmp_path / "run")


@pytest.mark.parametrize(
    ("flags", "column", "cell", "message"),
    [
        ("--label click", "click", "2", "--target, or name the positive values with --positives"),
        ("--label click", "click", "-0.5", "a probability from 0 to 1"),
        ("--label click --label buy", "buy", "maybe", "--positives COL=A,B"),
        ("--label stars --positives stars=4,5", "stars", "", "expected a label"),
        ("--target spend", "spend", "", "expected a number as the target"),
        ("--target spend", "spend", "inf", "expected a finite target"),
        ("--target spend --label click", "spend", "much", "expected a number as the target"),
        ("--target spend --loss poisson", "spend", "-1", "takes no negative target"),
        ("--target spend --loss spend=tweedie", "spend", "-1", "--loss tweedie takes no"),
    ],
)
def test_a_wrong_cell_is_refused_by_line_or_skipped(tmp_path, flags, column, cell, message):
    rows, flags = with_cell(ROWS, 9, column, cell), (*flags.split(), *ONLY)
    log = fit(tmp_path, rows, *flags, code=2)
    assert "line 9," in log
    assert f"({column})" in log
    assert message in log
    fit(tmp_path, rows, *flags, "--skip-bad-rows")
    fit(tmp_path, rows[:8] + rows[9:], *flags, out="without")
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "without")


def test_with_several_heads_an_empty_cell_is_not_observed(tmp_path):
    rows = with_cell(with_cell(ROWS, 2, "click", ""), 2, "spend", "NA")  # It has no head at all.
    fit(tmp_path, rows, "--target", "spend", "--label", "click", "--label", "buy", *ONLY)
    heads = schema_of(tmp_path / "run")["heads"]
    assert [head["name"] for head in heads] == ["click", "buy", "spend"]
    assert result("eval", tmp_path / "run", tmp_path / "data.csv")["rows"] == 120


def test_each_label_is_checked_for_both_0_and_minus_1(tmp_path):
    flags = ("--label", "click", "--label", "buy", *ONLY)
    rows = with_column(ROWS, "buy", lambda label: -1 if label == 0 else label)
    fit(tmp_path, rows, *flags)
    assert "(buy): the labels include both" in fit(
        tmp_path, with_cell(rows, 9, "buy", 0), *flags, out="other", code=2
    )


def test_positives_match_as_numbers_and_as_text(tmp_path):
    fit(tmp_path, with_column(ROWS, "stars", lambda stars: int(stars >= 4)), "--label", "stars")
    wanted, _ = scores(tmp_path / "run", tmp_path / "data.csv")
    for out, spelling, values in [
        ("numbers", lambda stars: f"{stars:.3f}", "4,5.0"),
        (
            "words",
            lambda stars: {4: "Good, truly", 5: ">=5"}.get(stars, "bad"),
            '"good, truly",>=5',
        ),
    ]:
        rows = with_column(ROWS, "stars", spelling)
        fit(tmp_path, rows, "--label", "stars", "--positives", f"Stars={values}", out=out)
        assert scores(tmp_path / out, tmp_path / "data.csv")[0] == wanted


def test_a_second_spelling_of_a_positive_value_gets_a_warning(tmp_path):
    rows = with_column(ROWS, "stars", lambda stars: {4: "good", 5: "good."}.get(stars, "bad"))
    log = fit(tmp_path, rows, "--label", "click", "--label", "stars", "--positives", "stars=good")
    assert '"good.", which counts as negative' in log


@pytest.mark.parametrize("flags", ["--target y", "--label noise --target y"])
def test_whole_numbers_that_behave_like_ids_are_found_for_any_head(tmp_path, flags):
    draw = random.Random(2)
    effects = [draw.gauss(0, 1) for _ in range(300)]
    rows = [["noise", "y", "shop", "age"]]
    for _ in range(3000):
        shop, age = draw.randrange(300), draw.randrange(300)
        spend = draw.lognormvariate(effects[shop] + age / 100, 1)
        rows.append([draw.randrange(2), spend, shop, age])
    fit(tmp_path, rows, *flags.split())
    found = fields(tmp_path / "run")
    assert (found["shop"]["kind"], found["age"]["kind"]) == ("category", "number")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label click --target Click", '"click" is given to both --label and --target'),
        ("--target spend --weight spend", '"spend" is given to both --target and --weight'),
        ("--label click --user city --item city", "both --user and --item"),
        ("--label click --user city --ignore city", "both --user and --ignore"),
        ("--label click --time price --numeric price", "both --time and --numeric"),
        ("--label click --sequence city=click", "both --label and --sequence"),
        ("--label click --sequence city", "--sequence takes HIST=COL"),
        ("--label click --positives stars=4", "COL is a column of --label"),
        ("--label click --label buy --positive 1", "--positives COL=A,B"),
        ("--label click --loss poisson", "--loss is for a --target"),
        ("--target spend --loss huber", "squared, poisson or tweedie"),
        ("--target spend --negative-rate 0.1", "--negative-rate is for a --label"),
    ],
)
def test_flags_that_do_not_fit_together_are_refused_by_name(tmp_path, flags, message):
    assert message in fit(tmp_path, ROWS, *flags.split(), code=2)


def test_init_from_keeps_heads_and_knots_and_refuses_others(tmp_path):
    heads = "--label stars --positives stars=4,5 --target spend --loss poisson --negative-rate 0.5"
    fit(tmp_path, ROWS, *heads.split(), *ONLY, "--numbers", "smooth", out="parent")
    later = with_column(with_column(ROWS, "price", lambda x: x * 1.5), "spend", lambda x: x + 1)
    parent = ("--init-from", tmp_path / "parent")
    for flags, message in [
        ("--label stars", "also has --target spend"),
        ("--label stars --label spend", "has --target spend"),
        ("--label click --target spend", "--label click: the model of --init-from does not"),
        ("--loss squared", "has --loss poisson"),
        ("--user city", "has no --user"),
        ("--vector price", "--vector price: the model of --init-from fixes"),
    ]:
        assert message in fit(tmp_path, later, *parent, *flags.split(), code=2)
    fit(tmp_path, later, *parent)
    assert schema_of(tmp_path / "run")["heads"] == schema_of(tmp_path / "parent")["heads"]
    assert (
        fields(tmp_path / "run")["price"]["knots"] == fields(tmp_path / "parent")["price"]["knots"]
    )
