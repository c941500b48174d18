"""The defaults of recipe 2 that follow from the table itself."""

import random

from harness import predict, train, write_csv
from runs import by_key, key_of, metadata

START = 1_900_000_000


def categories(path, values, rows=1500):
    """A table with one column for each count in `values`."""
    draw = random.Random(1)
    header = ["label", *(f"c{at:02}" for at in range(len(values)))]
    cells = ([draw.randrange(2), *(f"v{draw.randrange(n)}" for n in values)] for _ in range(rows))
    return write_csv(path, [header, *cells])


def trained(directory, values):
    out = directory / f"run{len(values)}"
    train(categories(directory / "rows.csv", values), out, "--max-steps", 1)
    return out


def test_rates_fall_by_degrees_as_a_table_widens(tmp_path):
    rates = [
        float(metadata(trained(tmp_path, [400] * columns), "settings")["learning-rate"])
        for columns in (6, 16, 17, 24)
    ]
    assert (rates[0], rates[-1]) == (0.1, 0.025)
    assert rates[1] > rates[2] > 0.9 * rates[1]


def test_hundreds_of_columns_do_not_make_training_overshoot(tmp_path):
    """One column of 300 decides the label, but for a fifth of the rows. The best logloss is 0.5."""
    draw = random.Random(1)
    rows = [[draw.randrange(100) for _ in range(300)] for _ in range(1200)]
    labelled = ([int((row[0] < 50) == (draw.random() < 0.8)), *row] for row in rows)
    data = write_csv(
        tmp_path / "rows.csv", [["label", *(f"x{at}" for at in range(300))], *labelled]
    )
    done = train(data, tmp_path / "run", "--epochs", 3, "--holdout", 0.25)
    assert done["valid_logloss"] < 0.68


def test_only_a_narrow_table_scales_down_its_columns_of_few_values(tmp_path):
    narrow = metadata(trained(tmp_path, [2, 30, 400]), "graph")["field_scales"]
    assert 0.25 <= narrow[0] < narrow[1] < narrow[2] == 1
    wide = trained(tmp_path, [2] + [400] * 24)
    assert metadata(wide, "version") == 1  # Which has no graph, and so no scales.


def timed_log(path, rows):
    timed = ([*row, START + at] for at, row in enumerate(rows))
    return write_csv(path, [["label", "user", "item", "time"], *timed])


def test_with_time_the_latest_rows_are_learned_as_often_as_the_others(tmp_path):
    """The items "early" and "late" are alike, but only "late" is held out."""
    rows = [[int(at % 4 == 0), "u", f"i{at % 4}"] for at in range(2000)]
    for first, item in (0, "early"), (1900, "late"):
        rows[first : first + 100 : 2] = [[1, "u", item]] * 50
    flags = ["--time", "time", "--epochs", 4, "--dim", 4, "--hidden", 8]
    done = train(timed_log(tmp_path / "log.csv", rows), tmp_path / "run", *flags)
    assert done["best_step"] > done["steps"] / 4
    weights = by_key(tmp_path / "run")
    early, late = (weights[key_of("item", item)][0] for item in ("early", "late"))
    assert 0.8 < late / early < 1.25


def test_a_model_that_will_meet_new_users_learns_to_do_without_a_history(tmp_path):
    """A user likes the items of one side. With no history, nothing says which."""
    draw = random.Random(1)
    rows = []
    for user in range(40):
        for item in (draw.randrange(20) for _ in range(100)):
            rows.append([int(item % 2 == user % 2), f"u{user}", f"i{item}"])
    flags = ["--user", "user", "--item", "item", "--time", "time", "--epochs", 6]
    train(timed_log(tmp_path / "log.csv", rows), tmp_path / "run", *flags)
    asked = [["user", "item", "history"]]
    asked += [["new", f"i{item}", history] for history in ("", "i0|i2|i4") for item in range(20)]
    scores = predict(tmp_path / "run", write_csv(tmp_path / "asked.csv", asked))
    assert all(0.25 < score < 0.75 for score in scores[:20])
    assert min(scores[20::2]) > max(scores[21::2])


def test_fm_takes_larger_steps_as_its_rows_grow(tmp_path):
    def sizes(rows, *flags):
        (tmp_path / "rows.csv").write_text("label,a,b\n" + "0,x,y\n1,y,x\n" * (rows // 2))
        flags = ["--model", "fm", "--holdout", 0, "--max-steps", 1, "--fresh", *flags]
        train(tmp_path / "rows.csv", tmp_path / "run", *flags)
        settings = metadata(tmp_path / "run", "settings")
        return int(settings["batch"]), int(settings["slice"])

    assert sizes(819_198) == (1024, 256)
    assert sizes(819_200) == (2048, 512)
    assert sizes(819_200, "--recipe", 1) == (1024, 256)


def test_centring_lets_a_wide_fm_learn_pairs_with_a_large_batch(tmp_path):
    """Only pairs of columns say anything. Recipe 1 differs here in nothing but the centring."""
    draw = random.Random(1)
    rows = []
    for _ in range(20_000):
        cells = [min(draw.randrange(8), draw.randrange(8)) for _ in range(40)]
        votes = sum((cells[at] + cells[at + 1]) % 2 for at in range(0, 6, 2))
        rows.append([int(votes == 3 or draw.random() < 0.1), *(f"v{cell}" for cell in cells)])
    data = write_csv(tmp_path / "rows.csv", [["label", *(f"c{at}" for at in range(40))], *rows])
    flags = ["--model", "fm", "--batch", 2048, "--learning-rate", 0.06, "--epochs", 8]
    plain, centred = (
        train(data, tmp_path / str(recipe), *flags, "--recipe", recipe)["valid_auc"]
        for recipe in (1, 2)
    )
    assert centred > plain + 0.1
