"""Which rows are held out by time and from aggregated data, and heads that cannot be learned."""

import json
import math
import random
from collections import Counter

import pytest
from harness import model_bytes, result, run, train
from runs import metadata, train_words
from tables import save

QUICK = ["--model", "lr", "--max-steps", 1]


def timed(path, times):
    rows = [[number % 2, f"a{number % 5}", time] for number, time in enumerate(times)]
    random.Random(1).shuffle(rows)
    return save(path, [["label", "ad", "time"], *rows])


def days(*counts):
    return [f"2030-01-{day + 1:02}" for day, count in enumerate(counts) for _ in range(count)]


@pytest.mark.parametrize(
    ("times", "flags", "held_out"),
    [
        (range(1_900_000_000, 1_900_001_000), [], 100),
        (range(1_900_000_000, 1_900_001_000), ["--holdout", 0.25], 250),
        (range(1_900_000_000, 1_900_001_000), ["--holdout", 0], 0),
        (days(860, 60, 80), [], 80),
        (days(880, 70, 50), [], 120),
        (days(500, 500), [], 500),
        (["1969-12-31"] * 900 + ["1970-01-02"] * 100, [], 100),
    ],
    ids=["tenth", "fraction", "none", "tie trains", "tie validates", "two days", "around 1970"],
)
def test_the_latest_rows_are_held_out_and_equal_times_stay_together(
    times, flags, held_out, tmp_path
):
    done = train(
        timed(tmp_path / "log.csv", times), tmp_path / "run", "--time", "time", *QUICK, *flags
    )
    assert (done["rows"], done["valid_rows"]) == (1000 - held_out, held_out)


def test_the_held_out_rows_are_the_latest_wherever_they_stand(tmp_path):
    """Only the latest rows are all positive."""
    rows = [[int(n >= 900 or n % 2), f"a{n % 5}", 1_900_000_000 + n] for n in range(1000)]
    random.Random(1).shuffle(rows)
    data = save(tmp_path / "log.csv", [["label", "ad", "time"], *rows])
    log = run(*train_words(data, tmp_path / "run", "--time", "time", *QUICK)).stderr
    assert "every validation row is positive" in log


@pytest.mark.parametrize("counts", [(1000,), (10, 990), (998, 2)])
def test_times_that_allow_no_cut_give_a_random_holdout_and_say_so(counts, tmp_path):
    data = timed(tmp_path / "log.csv", days(*counts))
    done = run(*train_words(data, tmp_path / "run", "--time", "time", *QUICK))
    assert 'same time in column "time" to hold out the latest 10%' in done.stderr
    plain = train(data, tmp_path / "plain", "--ignore", "time", *QUICK)
    assert f"validating on {plain['valid_rows']};" in done.stderr


def counts(seed):
    """Clicks and non-clicks of each ad, site and day. The day has no effect."""
    truth, draw = random.Random(0), random.Random(seed)
    ads, sites = ([truth.gauss(0, 1) for _ in range(30)] for _ in range(2))
    rows = []
    for day in range(2):
        for ad, site in ((ad, site) for ad in range(30) for site in range(30)):
            rate = 1 / (1 + math.exp(1 - ads[ad] - sites[site]))
            found = Counter(int(draw.random() < rate) for _ in range(draw.randrange(10, 60)))
            rows += [[label, f"a{ad}", f"s{site}", f"d{day}", found[label]] for label in (1, 0)]
    return rows


@pytest.mark.parametrize("form", ["shuffled", "side by side, with an ignored column"])
def test_a_pair_whose_weights_are_no_counts_is_held_out_whole(form, tmp_path):
    header = ["label", "ad", "site", "day", "n"]
    rows = [[*row[:-1], row[-1] / 2] for row in counts(1)]
    flags = ["--weight", "n", "--model", "lr"]
    if form == "shuffled":
        random.Random(1).shuffle(rows)
    else:
        flags += ["--ignore", "day"]
    data = save(tmp_path / "counts.csv", [header, *rows])
    test = save(tmp_path / "test.csv", [header, *counts(2)])
    finished = run(*train_words(data, tmp_path / "run", *flags, "--epochs", 10, "--json"))
    assert "keeps such rows together" in finished.stderr
    done = json.loads(finished.stdout)
    assert done["valid_rows"] == pytest.approx(360, rel=0.25)
    assert done["valid_rows"] % 2 == 0
    figures = result("eval", tmp_path / "run", test, "--weight", "n")
    assert done["valid_auc"] == pytest.approx(figures["auc"], abs=0.03)


def events(seed):
    """A log in which nothing but the ad decides, so that an unseen ad cannot be predicted."""
    truth, draw = random.Random(0), random.Random(seed)
    rates = [1 / (1 + math.exp(1 - truth.gauss(0, 0.8))) for _ in range(500)]
    ads = (draw.randrange(len(rates)) for _ in range(25_000))
    return [(int(draw.random() < rates[ad]), f"a{ad}") for ad in ads]


def counted(path, log):
    return save(path, [["label", "ad", "n"], *([*row, n] for row, n in Counter(log).items())])


@pytest.mark.parametrize("model", [["--model", "lr"], []], ids=["lr", "default"])
def test_one_pair_of_counts_for_each_id_learns_what_the_log_does(model, tmp_path):
    test = save(tmp_path / "test.csv", [["label", "ad"], *events(2)])
    raw = save(tmp_path / "raw.csv", [["label", "ad"], *events(1)])
    train(raw, tmp_path / "raw", *model, "--threads", 1)
    pairs = counted(tmp_path / "pairs.csv", events(1))
    done = train(pairs, tmp_path / "pairs", "--weight", "n", *model, "--threads", 1)
    of_log, of_pairs = (result("eval", tmp_path / name, test)["auc"] for name in ("raw", "pairs"))
    assert of_pairs == pytest.approx(of_log, abs=0.005)
    assert done["valid_auc"] == pytest.approx(of_pairs, abs=0.03)


def test_counts_are_divided_alike_on_threads_and_on_workers(tmp_path):
    pairs, flags = counted(tmp_path / "pairs.csv", events(1)), ["--weight", "n", "--epochs", 2]
    log = run(*train_words(pairs, tmp_path / "alone", *flags, "--threads", 1)).stderr
    assert "takes 10% of the events that each row counts" in log
    train(pairs, tmp_path / "spread", *flags, "--workers", 2, "--cache", "on")
    assert model_bytes(tmp_path / "alone") == model_bytes(tmp_path / "spread")


def heads(path, second):
    rows = ([n % 2, second(n), f"a{n % 5}", n % 3] for n in range(200))
    return save(path, [["label", "y", "ad", "n"], *rows])


@pytest.mark.parametrize(
    ("second", "flags", "message"),
    [
        (lambda n: 0, ["--label", "y"], 'label in column "y" is negative'),
        (lambda n: 1 if n % 2 else "", ["--label", "y"], 'label in column "y" is positive'),
        (lambda n: "", ["--label", "y"], 'column "y" is empty in every training row'),
        (lambda n: "", ["--target", "y"], "so --target y has nothing to learn from"),
        (lambda n: "no", ["--label", "y", "--positives", "y=a,b"], 'of --positives in column "y"'),
        (lambda n: 4.5, ["--target", "y"], 'target in column "y" is 4.5; a model needs one'),
        (lambda n: 0, ["--target", "y", "--loss", "poisson"], 'target in column "y" is 0;'),
        (lambda n: 1 if n % 3 else n, ["--target", "y", "--weight", "n"], 'column "y" is 1;'),
        (lambda n: 2e-38 + n * 1e-41, ["--target", "y"], "give them in another unit"),
    ],
)
def test_a_head_with_nothing_to_learn_is_refused_by_name(second, flags, message, tmp_path):
    words = train_words(heads(tmp_path / "log.csv", second), tmp_path / "run", *flags)
    assert message in run(*words, code=2).stderr


def test_a_head_that_no_validation_row_observes_gets_a_warning(tmp_path):
    data = heads(tmp_path / "log.csv", lambda n: n if n < 150 else "")
    flags = ["--target", "y", "--holdout-last", 0.2, "--max-steps", 1]
    log = run(*train_words(data, tmp_path / "run", *flags)).stderr
    assert 'no validation row has a value in column "y"' in log


def test_a_target_is_scaled_by_its_weighted_training_rows_and_init_from_keeps_that(tmp_path):
    data = heads(tmp_path / "log.csv", lambda n: ["", 10**6 + 3, 10**6][n % 3] if n < 150 else 5)
    flags = ["--target", "y", "--weight", "n", "--holdout-last", 0.25, "--max-steps", 1]
    train(data, tmp_path / "run", *flags)
    target = metadata(tmp_path / "run", "schema")["heads"][1]
    assert (target["mean"], target["deviation"]) == (10**6 + 1, pytest.approx(math.sqrt(2)))
    later = heads(tmp_path / "later.csv", lambda n: 10**6 + n)
    train(later, tmp_path / "next", *flags, "--init-from", tmp_path / "run")
    assert metadata(tmp_path / "next", "schema")["heads"][1] == target
