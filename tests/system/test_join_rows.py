"""Which rows a join gives, and what it says about them."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import pytest
from harness import ROOT, wait_until
from parties import PLAIN, ROLES, Pair, finish, other, overlapping, table
from tables import parse

CREDIT = ROOT.parent / "shared" / "data" / "credit"


@pytest.fixture
def pair(tmp_path, start):
    with Pair(tmp_path, start) as made:
        yield made


def test_both_matches_give_the_intersection_in_one_order_whatever_the_inputs_order(pair):
    outcomes = []
    for seed, flags in enumerate([(), ("--threads", 3), PLAIN]):
        pair.write(*overlapping(2100, seed))  # Two rounds.
        reports = pair.join("--fresh", *flags)
        shared = pair.check_intersection()
        for report in reports:
            assert (report["rows"], report["joined"], report["negatives"]) == (shared, shared, 0)
        outcomes.append((pair.blocks(), *(report["join_id"] for report in reports)))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert outcomes[0][1] == outcomes[0][2]


@pytest.mark.parametrize("small", ROLES)
def test_one_id_is_found_among_thousands(pair, small):
    numbers = {small: [77], other(small): range(2100)}
    pair.write(table(numbers["leader"], "city"), table(numbers["follower"], "shop"))
    pair.join()
    assert pair.check_intersection() == 1


def test_rows_that_do_not_fit_in_memory_give_the_same_blocks(pair):
    pair.write(table(range(80_000), "city"), table(range(10_000, 90_000), "shop"))
    pair.join(*PLAIN)
    assert pair.check_intersection() == 70_000
    roomy = pair.blocks()
    assert len(roomy[0]) == 2
    pair.join(*PLAIN, "--fresh", "--max-memory", "72M")
    assert pair.blocks() == roomy


def test_a_private_join_of_rows_that_do_not_fit_in_memory_is_the_intersection(pair):
    pair.write(*([[*row, "x" * 8000] for row in rows] for rows in overlapping(600)))
    pair.join("--max-memory", "72M")
    assert pair.check_intersection() > 100


@pytest.mark.skipif(not CREDIT.exists(), reason="the credit tables are not beside the repository")
@pytest.mark.parametrize("match", ["private", "plain"])
def test_the_credit_tables_shuffled_and_thinned_join_to_their_intersection(pair, match):
    draw, tables = random.Random(4), []
    for name in ("guest.csv", "host.csv"):
        header, *rows = parse((CREDIT / name).read_text())
        tables.append([header, *draw.sample(rows, len(rows) * 9 // 10)])
    pair.write(*tables)
    pair.join("--match", match)
    assert pair.check_intersection() > 24_000


@pytest.mark.parametrize("listener", ROLES)
@pytest.mark.parametrize("first", ROLES)
def test_either_party_may_listen_and_either_may_start_first(pair, listener, first):
    pair.write(*overlapping(50))
    pair.listener = listener
    started = {first: pair.start(first)}
    wait_until(lambda: list(pair.out(first).glob(".claim-*")), "the first to have read its rows")
    started[other(first)] = pair.start(other(first))
    finish(started)
    assert pair.check_intersection() > 0


def test_cells_are_kept_and_ids_match_however_a_tool_spelled_them(pair):
    cells = ['say "a, b"', "two\nlines", " padded ", "007"]
    ours, theirs = ["7.0", " b ", "e\u0301", "Q"], ["7", "b", "\u00e9", "q"]
    leader = [[name, cell] for name, cell in zip(ours, cells, strict=True)]
    pair.write([["id", "note"], *leader], [["id"], *([name] for name in theirs)])
    pair.join()
    joined = zip(pair.rows("leader"), pair.rows("follower"), strict=True)
    assert sorted(joined) == sorted((leader[i], [theirs[i]]) for i in range(3))


def test_repeated_ids_are_refused_with_their_line_or_stand_as_their_first_row(pair):
    pair.write(*([["id", "n"], *zip(ids, "1234", strict=True)] for ids in ("aabc", "abbd")))
    leader, follower = pair.refuse()
    assert 'leader.csv, line 3: the id "a" is a duplicate' in leader
    assert 'follower.csv, line 4: the id "b" is a duplicate' in follower
    for report in pair.join("--duplicates", "first"):
        assert (report["rows"], report["duplicates"], report["input_rows"]) == (2, 1, 4)
    assert sorted(pair.rows("leader")) == [["a", "1"], ["b", "3"]]
    assert sorted(pair.rows("follower")) == [["a", "1"], ["b", "2"]]


def test_an_empty_join_says_so_on_both_sides_and_leaves_only_its_report(pair):
    pair.write([["id"], ["ann"]], [["id"], ["ANN"]])
    for role, log, own in zip(ROLES, pair.refuse(), ("ann", "ANN"), strict=True):
        assert f'the join is empty: none of the 1 ids here, such as "{own}"' in log
        left = {path.name for path in pair.out(role).iterdir() if path.name[0] != "."}
        assert left == {"_metrics.jsonl", "_report.html"}


def events(draw, ids, count, spell):
    """Rows of an id, a time and a name, in no order, and each name's seconds. Some ids repeat."""
    pairs = draw.sample([(name, 1896091200 + 60 * t) for name in ids for t in range(300)], count)
    rows = [[f"u{name}", spell(at), f"e{i}"] for i, (name, at) in enumerate(pairs)]
    return [["id", "at", "event"], *rows], {f"e{i}": at for i, (_, at) in enumerate(pairs)}


@pytest.mark.parametrize("match", ["private", "plain"])
def test_events_far_out_of_order_go_to_the_latest_leader_event_in_the_window(pair, match):
    draw = random.Random(23)

    def iso(at):
        zone = draw.choice([UTC, timezone(timedelta(hours=5, minutes=30))])
        return datetime.fromtimestamp(at, zone).isoformat()

    shown, shown_at = events(draw, range(100), 1500, iso)
    bought, bought_at = events(draw, range(30, 130), 1500, lambda at: str(at * 1000))
    wanted, gaps = [], set()
    for name, _, event in bought[1:]:
        ages = [(bought_at[event] - shown_at[row[2]], row[2]) for row in shown if row[0] == name]
        gap, latest = min((age for age in ages if age[0] >= 0), default=(None, None))
        gaps.add(gap)
        if gap is not None and gap <= 600:
            wanted.append((latest, event))
    assert {0, 600, 660} <= gaps

    pair.write(shown, bought)
    leader, follower = pair.join("--match", match, "--time", "at", "--within", "10m")
    joined = zip(pair.rows("leader"), pair.rows("follower"), strict=True)
    assert sorted((ours[2], theirs[2]) for ours, theirs in joined) == sorted(wanted)
    assert leader["unjoined"] == 1500 - len({latest for latest, _ in wanted})
    assert follower["unjoined"] == 1500 - len(wanted)


def test_events_of_more_ids_than_one_message_holds_line_up(pair):
    header = ["id", "at"]
    shown = [[f"u{i}", str(10 * i)] for i in range(9000)]
    bought = [[f"u{i}", str(10 * i + gap)] for i in range(9000) for gap in range(i % 4)]
    pair.write([header, *shown], [header, *bought])
    pair.join(*PLAIN, "--time", "at", "--within", "1s")
    follower = pair.rows("follower")
    assert sorted(follower) == sorted(row for row in bought if int(row[1]) % 10 <= 1)
    assert pair.rows("leader") == [[name, str(int(at) // 10 * 10)] for name, at in follower]


def test_more_events_of_a_few_ids_than_one_message_holds_line_up(pair):
    header = ["id", "at"]
    shown = [[f"u{i % 20}", str(10 * i)] for i in range(70_000)]
    bought = [[f"u{i % 20}", str(10 * i + i % 3)] for i in range(0, 70_000, 7)]
    pair.write([header, *shown], [header, *bought])
    pair.join(*PLAIN, "--time", "at", "--within", "1s")
    follower = pair.rows("follower")
    assert sorted(follower) == sorted(row for row in bought if int(row[1]) % 10 <= 1)
    assert pair.rows("leader") == [[name, str(int(at) // 10 * 10)] for name, at in follower]


def test_ids_that_match_only_outside_the_window_are_an_empty_join_that_says_why(pair):
    pair.write([["id", "at"], ["a", "2030-01-02"]], [["id", "at"], ["a", "2030-01-01"]])
    for log in pair.refuse("--time", "at", "--within", "7d"):
        assert "1 ids match, but no follower event is within" in log


def test_negatives_are_a_seeded_sample_that_the_follower_fills_without_their_ids(pair):
    def join(order, *seed):
        pair.write(table(range(5000), "city", order), table(range(4000, 6000), "shop"))
        leader, fill = ("--negatives", 0.3, *seed), ("--negative-fill", "shop=a,b")
        return pair.join(*PLAIN, "--fresh", leader=leader, follower=fill), pair.rows("leader")

    reports, rows = join(0)
    negatives = rows[1000:]
    assert 1100 < len(negatives) < 1300
    assert len({row[0] for row in negatives}) == len(negatives)
    assert set(map(tuple, negatives)) <= set(map(tuple, table(range(4000), "city")))
    follower = pair.rows("follower")
    assert [row[0] for row in follower[:1000]] == [row[0] for row in rows[:1000]]
    assert follower[1000:] == [["NA", "a,b", ""]] * len(negatives)
    for report in reports:
        assert (report["rows"], report["joined"]) == (len(rows), 1000)
        assert report["negatives"] == len(negatives)
    assert join(1)[1] == rows
    assert join(0, "--seed", 2)[1][1000:] != negatives


@pytest.mark.parametrize("columns", ["city,label", "city,label,city"])
def test_the_report_gives_join_rates_overall_and_by_column(pair, columns):
    shared = [number for number in range(700) if number % 7 < 3 and number % 5 > 0]
    pair.write(table(range(700), "city"), table([*shared, *range(1000, 1060)], "shop"))
    leader, follower = pair.join(*PLAIN, "--negatives", 1, leader=("--stats-by", columns))
    assert (leader["ids"], leader["peer_ids"], leader["matched_ids"]) == (700, 300, 240)
    assert leader["join_rate"] == follower["peer_join_rate"] == pytest.approx(240 / 700)
    assert follower["join_rate"] == leader["peer_join_rate"] == 0.8
    assert [1000 <= int(name[1:]) < 1060 for name in follower["unjoined_ids"]] == [True] * 5
    joined = Counter(f"city{number % 7}" for number in shared)
    assert leader["by"]["city"] == {
        city: {
            "joined": joined[city],
            "unjoined": 100 - joined[city],
            "negatives": 100 - joined[city],
            "join_rate": joined[city] / 100,
        }
        for city in (f"city{number}" for number in range(7))
    }
    assert leader["by"]["label"]["1"]["joined"] == 120
    assert "by" not in follower
