"""The live page and the report, in Chromium."""

import json
import math
import os
import signal
import sys
from itertools import pairwise

import pandas as pd
import pytest
from browser import Browser
from endless import Run
from following import SMALL, follow_words, land, numbered, stop
from harness import ROOT, result, run, train, wait_until
from parties import PLAIN, Pair, finish, overlapping, table
from runs import EVERY_ROW, train_words
from watching import (
    EVENTS,
    HEADS,
    HTTP,
    MARKUP,
    OFTEN,
    SYNTAX,
    own_file,
    page_url,
    report_state,
    samples_in,
    select,
    write_awkward,
    write_events,
    write_heads,
)

from cluster import freeze, thaw


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    opened = Browser(tmp_path_factory.mktemp("chromium"))
    yield opened
    opened.close()


def open_report(browser, out):
    url = own_file(out, "report.html").as_uri()
    browser.open(url)
    assert not browser.complaints()
    assert len(browser.requests()) == 1, "only the file itself"
    for broken in ("NaN", "undefined", "Infinity", "[object"):
        assert broken not in browser.text("main")


def test_the_report_shows_the_run_and_keeps_names_as_text(browser, tmp_path):
    data, out = write_awkward(tmp_path / "<b>data.csv"), tmp_path / "<img src=y>&amp;"
    done = train(data, out, "--epochs", 4, "--ignore", "when", "--event-time", "when")
    open_report(browser, out)
    assert browser.cards() >= {"loss", "auc", "throughput", "time", "result"}
    shown = browser.each("section:not([hidden])", "it.id")
    assert shown.index("quality") < shown.index("importance") < shown.index("operations")
    assert shown[shown.index("operations") + 1] == "throughput"
    assert "findings" not in browser.cards()
    assert (browser.text("h1"), browser.text(".badge")) == (out.name, "finished")
    figures = browser.figures("summary")
    assert figures["validation AUC"] == f"{done['valid_auc']:.4f}"
    assert figures["event time"] == "2030-01-03T18:39:00"
    assert f"at step {done['best_step']}, the best" in browser.text("#quality > h2")
    assert browser.each("#quality .head h2") == ["ROC", "Precision and recall", "Calibration"]
    assert browser.text("#loss .mark.best") == f"the best validation, at step {done['best_step']}"
    assert {row[0] for row in browser.rows("importance")} == {"user", MARKUP, SYNTAX}
    validations = select(samples_in(out), "auc", split="valid")
    assert len(browser.each("#auc [data-name=validation] circle")) == len(validations) >= 4
    assert browser.each("#throughput .mark.checkpoint")
    shares = [float(row[2].rstrip("%")) for row in browser.rows("time")]
    assert sum(shares) == pytest.approx(100, abs=0.5)
    assert [row[0] for row in browser.rows("schema")] == ["label", "user", MARKUP, SYNTAX, "when"]
    settings = dict(browser.rows("settings"))
    assert (settings["data"], settings["--epochs"], settings["--model"]) == (
        str(data),
        "4",
        "deepfm",
    )
    assert not browser.each("img, b")

    browser.resize(400, 800)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 400
    browser.resize(1280, 900)


def test_the_report_of_one_step_without_validation_has_no_empty_charts(browser, clicks, tmp_path):
    train(clicks, tmp_path, "--max-steps", 1, *EVERY_ROW)
    open_report(browser, tmp_path)
    assert "loss" in browser.cards()
    assert not browser.cards() & {"importance", "link", "join"}
    assert "No rows were held out" in browser.text("#quality")
    assert not browser.each("#quality svg")


def test_the_page_of_a_followed_run_shows_its_files(browser, start, tmp_path):
    inbox, out = tmp_path / "in", tmp_path / "run"
    for name, rows in {**numbered(2), "001.x.csv": b"", "<b>3.csv": numbered(3)["003.csv"]}.items():
        land(inbox, name, rows)
    process = start(*follow_words(inbox, out, *SMALL, *HTTP, *OFTEN))
    browser.open(page_url(process))
    wait_until(lambda: browser.figures("summary").get("files learned") == "3", "three files")
    stop(process)
    open_report(browser, out)
    figures, last = browser.figures("summary"), select(samples_in(out), "file")[-1]["fields"]
    assert (figures["last file"], figures["files set aside"]) == ("<b>3.csv", "1")
    assert figures["validation AUC"] == f"{last['valid_auc']:.4f}"
    assert "best step" not in figures
    assert "on the last file" in browser.text("#quality > h2")
    assert len(browser.each("#auc [data-name=validation] circle")) == 3


def points_of(browser, chart):
    """The chart's points, as its tips give them."""
    tips = browser.each(f"{chart} circle title")
    return [(float(tip.split()[-1]), float(tip.split()[1])) for tip in tips]


def test_each_head_stands_beside_its_base_rate_or_mean(browser, tmp_path):
    data, valid = write_heads(tmp_path / "train.csv", 1), write_heads(tmp_path / "valid.csv", 2)
    out = tmp_path / "run"
    result("train", data, "--valid", valid, "--out", out, *HEADS, "--epochs", 3)
    open_report(browser, out)
    assert browser.each("#quality h3") == ["label", MARKUP, "spent"]
    figures, frame = result("eval", out, valid)["heads"], pd.read_csv(valid)
    rate, deviation = frame["label"].mean(), frame["spent"].std(ddof=0)
    base_logloss = -rate * math.log(rate) - (1 - rate) * math.log(1 - rate)
    rows = browser.rows("quality")
    assert rows[1] == ["logloss", f"{figures['label']['logloss']:.4f}", f"{base_logloss:.4f}"]
    assert rows[2] == ["average precision", f"{figures['label']['pr_auc']:.4f}", f"{rate:.4f}"]
    assert ["RMSE", f"{figures['spent']['rmse']:.4g}", f"{deviation:.4g}"] in rows
    curve = points_of(browser, ".head:first-of-type .precision")
    area = sum((x - before) * y for (before, _), (x, y) in pairwise([(0, 0), *curve]))
    assert area == pytest.approx(figures["label"]["pr_auc"], abs=0.02)
    assert curve[-1] == (1, pytest.approx(rate, abs=1e-3))
    assert browser.each(".target h2") == ["Calibration"]
    assert dict(browser.rows("column-warnings")).keys() == {"serial", "tags"}
    assert not browser.each("img")


def test_two_towers_stand_beside_popularity(browser, tmp_path):
    out = tmp_path / "run"
    done = result("train", write_events(tmp_path / "events.csv"), "--out", out, *EVENTS)
    open_report(browser, out)
    keys = ["valid_recall", "popularity_recall", "valid_ndcg", "popularity_ndcg"]
    assert [row[-1] for row in browser.rows("quality")] == [f"{done[key]:.4f}" for key in keys]
    assert browser.text("#ranking .best title").endswith(f"at step {done['best_step']}")
    assert browser.each("#loss g", "it.dataset.name") == ["training"]
    assert not browser.each(".caution")


def test_each_caution_appears_only_past_its_threshold(browser, clicks, tmp_path):
    train(clicks, tmp_path, "--max-steps", 1)
    open_report(browser, tmp_path)
    good = {"rows": 1000, "mean": 0.5, "auc": 0.99, "logloss": 0.69, "calibration": 1.19}
    for change, caution in [
        ({}, None),
        ({"logloss": 0.7}, "no better"),
        ({"auc": 0.9995}, "gives the label away"),
        ({"rows": 190}, "Only about 95 rows"),
        ({"calibration": 0.7}, "0.7 times the base rate"),
    ]:
        found = browser.evaluate(f"doubts({json.dumps(good | change | {'true_positives': []})})")
        assert [caution in text for text in found] == ([True] if caution else []), found


def test_the_validation_of_a_run_that_the_first_release_began_is_drawn(browser, clicks, tmp_path):
    train(clicks, tmp_path, "--max-steps", 5)
    open_report(browser, tmp_path)
    kept = ["step", "auc", "predicted", "observed", "false_positives", "true_positives"]
    plots = {key: report_state(tmp_path)["plots"][key] for key in kept}
    browser.evaluate(f"draw({{...firstState, plots: {json.dumps(plots)}}})")
    assert browser.each("#quality .head h2") == ["ROC", "Calibration"]
    assert [row[0] for row in browser.rows("quality")] == ["AUC"]
    assert "NaN" not in browser.evaluate("document.querySelector('main').innerHTML")


def test_of_two_parties_the_label_holder_has_the_quality(browser, tmp_path, start):
    with Pair(tmp_path, start) as pair:
        pair.write(*overlapping(3000))
        pair.join(*PLAIN)
        flags, address = ["--key", pair.key, "--epochs", 2], f"127.0.0.1:{pair.port}"
        holder = train_words(pair.out("leader"), tmp_path / "holder", "--listen", address)
        other = ["train", pair.out("follower"), "--out", tmp_path / "other", "--connect", address]
        for process in [start(*holder, *flags), start(*other, *flags)]:
            process.finish()
    open_report(browser, tmp_path / "holder")
    assert "both parties' columns" in browser.text("#quality")
    assert len(browser.each("#quality svg")) == 3
    open_report(browser, tmp_path / "other")
    assert "Only the party that has the labels" in browser.text("#quality")


def test_encrypted_trees_show_the_lift_and_each_information_value(browser, halves):
    leader, _ = halves.join_clicks(600).train("--model", "trees", "--trees", 2)
    open_report(browser, halves.run("leader"))
    shown = browser.figures("summary")
    for title, field in ("the partner's lift", "lift"), ("KS", "valid_ks"):
        assert shown[title] == f"{leader[field]:.4f}"
    names = {row[0] for row in browser.rows("information")}
    assert names == {*leader["information_values"], *(f"the partner's feature {i}" for i in "123")}
    assert "compute" in {row[0] for row in browser.rows("time")}
    open_report(browser, halves.run("follower"))
    assert "information" not in browser.cards()


def test_findings_name_only_real_waits_and_real_shares(browser, clicks, tmp_path):
    train(clicks, tmp_path, "--max-steps", 1, *EVERY_ROW)
    open_report(browser, tmp_path)
    state = report_state(tmp_path)

    def found(**changes):
        return browser.evaluate(f"findings({json.dumps(state | changes)}).join()")

    stuck = {"state": "running", "progress": state["progress"] | {"idle_seconds": 9}}
    assert "waiting for a worker" in found(**stuck, members=[{"waiting_for": "a worker"}])
    assert "cores busy" in found(**stuck, members=[{"waiting_for": "nothing: it is training"}])
    assert "--checkpoint-every" in found(spent={"checkpoints": 20})
    assert not found(spent={"checkpoints": 20}, command="run")


def test_the_report_of_a_failed_run_says_why(browser, clicks, tmp_path):
    flags = ["--workers", 1, "--wait-for", 2, "--start-timeout", "1s"]
    run("train", clicks, "--label", "label", "--out", tmp_path, *flags, code=1)
    open_report(browser, tmp_path)
    assert browser.text(".badge") == "failed"
    assert "--start-timeout" in browser.text("#findings")


def test_the_live_page_follows_a_cluster_names_who_holds_it_up_and_marks_the_fault(
    browser, clicks, tmp_path, start
):
    endless = Run(clicks, tmp_path)
    process = start(
        *endless.words("--workers", 2, "--servers", 1, "--timeout", "5m", *HTTP, *OFTEN)
    )
    url = page_url(process)
    browser.open(url)
    browser.wait_for_text("#progress", " left")
    first = wait_until(lambda: browser.figures("summary").get("step"), "a step")
    wait_until(lambda: browser.figures("summary")["step"] != first, "the page to move on")
    shown = {row[0]: int(row[3]) for row in browser.rows("members")}
    assert shown.items() >= endless.members("worker").items()

    [(name, pid)] = endless.members("server").items()
    freeze(pid)
    try:
        browser.wait_for_text("#findings", "No progress for")
        assert "The coordinator is waiting for" in browser.text("#findings")
        os.kill(pid, signal.SIGKILL)
    except BaseException:
        thaw(pid)
        raise
    browser.wait_for_text("#throughput .mark.warning", name)
    wait_until(lambda: browser.figures("members").get("rollbacks") == "1", "the rollback")
    wait_until(lambda: "No progress" not in browser.text("#findings"), "the finding to go")
    assert not browser.complaints()
    assert browser.requests() == {url, url + "state.json"}

    endless.stop()
    browser.wait_for_text(".badge", "unreachable")
    open_report(browser, endless.out)
    assert browser.text(".badge") == "stopped"
    assert "going back to step" in browser.text("#throughput .mark.warning")


def test_a_join_shows_its_missing_peer_and_then_where_rows_do_not_join(browser, tmp_path, start):
    with Pair(tmp_path, start) as pair:
        rows = ([f"u{i}", MARKUP if i >= 300 else "plain"] for i in range(400))
        pair.write([["id", SYNTAX], *rows], table(range(300), "shop"))
        leader = pair.start("leader", "--stats-by", SYNTAX, *HTTP, *OFTEN)
        browser.open(page_url(leader))
        browser.wait_for_text("#findings", "no link to the other party")
        assert browser.figures("link")["link"] == "down"
        finish({"leader": leader, "follower": pair.start("follower")})
    open_report(browser, pair.out("leader"))
    figures = browser.figures("join")
    assert (figures["joined"], figures["unjoined"]) == ("300", "100")
    assert (figures["join rate here"], figures["join rate there"]) == ("75.0%", "100.0%")
    assert browser.rows("join-by")[0][:6] == [SYNTAX, MARKUP, "0", "100", "0", "0.0%"]
    assert f"No row is joined where {SYNTAX} = {MARKUP}" in browser.text("#findings")
    assert not browser.each("img")


def slices(member, seconds):
    figures = {"count": 200, "sum": 200 * seconds, "p50": seconds}
    return {"name": "slice_seconds", "tags": {"member": member}, **figures}


def rate(side, value):
    return {"name": "join_rate", "tags": {"side": side}, "value": value}


def test_each_finding_appears_only_past_its_threshold(browser, clicks, tmp_path):
    train(clicks, tmp_path, "--max-steps", 1)
    open_report(browser, tmp_path)
    members = [{"name": name} for name in "abc"]
    sink = {"sink": "s", "trouble": "it is down", "failing": False}
    for change, finding in [
        ({"series": [slices("a", 1), slices("b", 1), slices("c", 1.9)]}, None),
        ({"series": [slices("a", 1), slices("b", 1), slices("gone", 9)]}, None),
        ({"series": [slices("a", 1), slices("c", 3)]}, "c takes 3 s for a slice, and others 1 s."),
        ({"spent": {"compute": 8, "checkpoints": 3}}, None),
        ({"spent": {"compute": 6, "checkpoints": 6}}, "50.0% of the time goes on checkpoints"),
        ({"series": [rate("own", 0.01), rate("peer", 0.9)]}, None),
        ({"series": [rate("own", 0.01), rate("peer", 0.02)]}, "Only 1.0% of the rows here"),
        ({"sinks": [{**sink, "dropped": 0}]}, None),
        ({"sinks": [{**sink, "dropped": 7}]}, "Metrics for s: it is down; 7 dropped."),
        ({"state": "running", "link": {"up": True, "waiting_seconds": 9}}, "waiting for 9 s"),
    ]:
        changed = json.dumps({"members": members, **change})
        found = browser.evaluate(f"findings({{...firstState, ...{changed}}})")
        assert [finding in text for text in found] == ([True] if finding else []), found


PROGRAM = """
import muster, sys
with muster.join() as run:
    run.metrics.add(sys.argv[1], 7)
    run.metrics.event("best_validation", {})
"""


def test_the_report_of_a_program_lists_its_own_metrics(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    run("run", "-n", 1, "--out", tmp_path, "--", sys.executable, "-c", PROGRAM, MARKUP)
    open_report(browser, tmp_path)
    assert {row[0]: row[2] for row in browser.rows("series")}[MARKUP] == "7"
    assert not browser.each("img")
