"""Columns of dates and times, and the column of --time."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from harness import result, run
from tables import fields, fit, save, scores, with_cell, with_column

START = datetime(2030, 1, 1, tzinfo=UTC)


def events(count=600, days=3000):
    """Rows that are positive in the evening and at the weekend."""
    draw = random.Random(1)
    times = [START + timedelta(minutes=draw.randrange(days * 1440)) for _ in range(count)]
    return [["label", "at"], *([int(at.hour >= 18 or at.weekday() >= 5), at] for at in times)]


ROWS = events()


def written(pattern, rows=ROWS):
    return with_column(rows, "at", pattern if callable(pattern) else lambda at: format(at, pattern))


def fit_and_score(out, rows, *flags):
    data = save(out.with_suffix(".csv"), rows)
    log = fit(out, data, "--epochs", 10, *flags).stderr
    found, messages = scores(out, data)
    assert "warning" not in log + messages
    return found


@pytest.fixture(scope="module")
def iso(tmp_path_factory):
    """A model that was trained on ISO times, and its scores."""
    out = tmp_path_factory.mktemp("times") / "iso"
    return out, fit_and_score(out, written("%Y-%m-%d %H:%M"))


@pytest.fixture(scope="module")
def iso_as_time(tmp_path_factory):
    """The scores of a model that has those times as the column of --time."""
    out = tmp_path_factory.mktemp("times") / "timed"
    return fit_and_score(out, written("%Y-%m-%d %H:%M"), "--time", "at")


def test_times_give_the_hour_and_the_weekday_of_rows_that_were_never_seen(iso, tmp_path):
    later = with_column(ROWS, "at", lambda at: at + timedelta(weeks=1000))
    assert result("eval", iso[0], save(tmp_path / "later.csv", later))["auc"] > 0.99


@pytest.mark.parametrize(
    ("pattern", "flags"),
    [
        ("%Y-%m-%dT%H:%M:%S.000Z", ()),
        ("%d/%m/%Y %H:%M", ()),
        ("%-m/%-d/%y %-I:%M %p", ()),
        ("%d.%m.%Y %H:%M", ("--time", "at")),
        ("%a, %d %b %Y %H:%M:%S GMT", ()),
        ("%Y%m%d%H%M", ("--time", "at")),
        (lambda at: int(at.timestamp()), ("--time", "at")),
        (lambda at: f"{at.timestamp() * 1000:.12e}", ("--time", "at")),
    ],
)
def test_every_spelling_gives_the_same_scores(iso, iso_as_time, tmp_path, pattern, flags):
    expected = iso_as_time if flags else iso[1]
    assert fit_and_score(tmp_path / "run", written(pattern), *flags) == expected


@pytest.mark.parametrize(
    "model", [["--model", "lr", "--epochs", 10], ["--model", "trees"]], ids=str
)
def test_a_trend_over_many_days_is_learned_and_lasts_into_later_ones(tmp_path, model):
    dates = [at - timedelta(days=23_000) for _, at in events(2000)[1:]]  # Some are before 1970.
    middle = sorted(dates)[len(dates) // 2].date()
    rows = [["label", "at"], *([int(at.date() >= middle), at.date()] for at in dates)]
    data, out = save(tmp_path / "data.csv", rows), tmp_path / "run"
    assert (
        "one of 16 periods" in run("train", data, "--label", "label", "--out", out, *model).stderr
    )
    assert result("eval", out, data)["auc"] > 0.99
    outside = save(tmp_path / "outside.csv", [["at"], ["1900-01-01"], ["2100-01-01"]])
    earlier, later = map(float, run("predict", out, outside).stdout.split()[1:])
    assert earlier < 0.4 < 0.6 < later


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (lambda at: f"{at.day % 12 + 1}/{at:%m/%Y %H:%M}", "may have the day or the month first"),
        (lambda at: "never" if at.minute < 5 else at, 'cells are not, such as "never"'),
        (lambda at: format(at, "%d/%m/%Y" if at.minute % 2 else "%m/%d/%Y"), "several formats"),
        ("%Y年%m月%d日 %H:%M", "are times, write them as 2030-01-31 10:00"),
    ],
)
def test_times_that_cannot_be_read_are_marked_with_the_cause(tmp_path, pattern, message):
    data = save(tmp_path / "data.csv", written(pattern))
    (line,) = (line for line in fit(tmp_path / "run", data).stderr.splitlines() if " at " in line)
    assert line.startswith("! at")
    assert "category" in line
    assert message in line
    log = fit(tmp_path / "timed", data, "--time", "at", code=2).stderr
    assert "day or the month first" in log or "(at): expected a date" in log


@pytest.mark.parametrize("pattern", ["%-d.%-m.%y", "%Y.%-m.1", "%Y-%m", "%-H:1", "%Y%m%d"])
def test_versions_months_ratios_and_numbers_are_not_times(tmp_path, pattern):
    fit(tmp_path / "run", save(tmp_path / "data.csv", written(pattern)))
    assert fields(tmp_path / "run")["at"]["kind"] != "time"


def test_a_column_of_few_days_keeps_them_unless_it_is_the_time(tmp_path):
    rows = [["label", "at"], *([int(at.day == 9), at.date()] for _, at in events(days=28)[1:])]
    data = save(tmp_path / "data.csv", rows)
    for name, flags, kind, least, most in [
        ("plain", (), "time", 1, 1),
        ("timed", ("--time", "at"), "time", 0.9, 0.97),
        ("category", ("--categorical", "at"), "category", 1, 1),
    ]:
        fit(tmp_path / name, data, "--epochs", 5, *flags)
        assert fields(tmp_path / name)["at"]["kind"] == kind
        assert least <= result("eval", tmp_path / name, data)["auc"] <= most


@pytest.mark.parametrize(
    ("name", "days", "pattern", "same_as"),
    [
        ("timestamp", 28, lambda at: int(at.timestamp()), "%Y-%m-%d %H:%M"),
        ("created_at", 3000, lambda at: int(at.timestamp()) * 10**9, "%Y-%m-%d %H:%M"),
        ("dt", 28, "%Y%m%d", "%Y-%m-%d"),
        ("timestamp", 3000, lambda at: int(at.timestamp()), None),
        ("bytes", 28, lambda at: int(at.timestamp()), None),
        ("watch_time", 28, lambda at: at.minute + 0.5, None),
    ],
)
def test_numbers_are_times_if_named_so_and_no_trend_is_lost(tmp_path, name, days, pattern, same_as):
    def scores_of(out, spelling):
        return fit_and_score(out, [["label", name], *written(spelling, events(days=days))[1:]])

    found = scores_of(tmp_path / "run", pattern)
    assert fields(tmp_path / "run")[name]["kind"] == ("time" if same_as else "number")
    assert same_as is None or found == scores_of(tmp_path / "dates", same_as)


def test_small_numbers_order_the_events_and_give_no_feature(tmp_path):
    rows = written(lambda at: int((at - START).total_seconds()) // 60)
    assert len(set(fit_and_score(tmp_path / "run", rows, "--time", "at"))) == 1


def test_counts_may_mix_units_only_if_they_are_dates(iso_as_time, tmp_path):
    mixed = written(lambda at: int(at.timestamp()) * (1000 if at.minute % 2 else 1))
    assert fit_and_score(tmp_path / "mixed", mixed, "--time", "at") == iso_as_time
    # Milliseconds since the log began pass 11 digits in its fourth year.
    elapsed = written(lambda at: int((at - START).total_seconds()) * 1000)
    data = save(tmp_path / "elapsed.csv", elapsed)
    assert "in several units" in fit(tmp_path / "run", data, "--time", "at", code=2).stderr


def test_a_spreadsheets_day_numbers_are_marked(tmp_path):
    data = save(tmp_path / "data.csv", written(lambda at: at.timestamp() / 86400 + 25569))
    assert "a spreadsheet's days" in fit(tmp_path / "run", data, "--time", "at").stderr


@pytest.mark.parametrize(("cell", "message"), [("", "missing"), ("2030-02-30", "expected a date")])
def test_training_needs_every_rows_time(tmp_path, cell, message):
    data = save(tmp_path / "data.csv", with_cell(ROWS, 9, "at", cell))
    log = fit(tmp_path / "run", data, "--time", "at", code=2).stderr
    assert "line 9, column 2 (at)" in log
    assert message in log
    assert "skipped 1 " in fit(tmp_path / "run", data, "--time", "at", "--skip-bad-rows").stderr


def test_scoring_does_without_the_time_and_warns_of_another_date_that_is_gone(iso, tmp_path):
    fit(tmp_path / "run", save(tmp_path / "data.csv", ROWS), "--time", "at")
    empty = save(tmp_path / "empty.csv", written("NaT"))
    absent = save(tmp_path / "absent.csv", [row[:1] for row in ROWS])
    found, messages = scores(tmp_path / "run", absent)
    assert (found, messages) == scores(tmp_path / "run", empty)
    assert "warning" not in messages
    assert 'column "at" is missing in 100%' in scores(iso[0], empty)[1]
