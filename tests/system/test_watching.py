"""What a run measures, what it lets out, and what is left of it after faults."""

import http.client
import json
import os
import signal
import socket
from datetime import UTC, datetime

import pytest
from endless import Run, wait_for_log
from harness import model_bytes, run, train, wait_until, write_csv
from parties import PLAIN, Pair, finish, overlapping
from runs import ENDLESS, EVERY_ROW, newest_step, train_words
from watching import (
    HTTP,
    MARKUP,
    OFTEN,
    PRIVATE,
    SYNTAX,
    check_documented,
    doubled_steps,
    fetch,
    last_value,
    own_file,
    page_url,
    report_state,
    samples_in,
    select,
    wait_for_state,
    warnings_in,
    write_awkward,
)


def total(samples, name, field, **tags):
    return sum(it[field] for it in select(samples, name, **tags))


def minute_of(text):
    return (datetime.fromisoformat(text) - datetime(2030, 1, 1, tzinfo=UTC)).total_seconds() / 60


@pytest.mark.parametrize(
    "layout", [[], ["--workers", 2, "--servers", 1]], ids=["threads", "cluster"]
)
def test_the_parts_of_the_steps_add_up_and_training_auc_is_near_validation(
    clicks, tmp_path, layout
):
    flags = ["--model", "lr", "--epochs", 4, "--batch", 256, "--metrics-every", "1h"]
    done = train(clicks, tmp_path, *flags, *layout)
    samples = samples_in(tmp_path)
    check_documented(samples)
    whole = total(samples, "step_seconds", "sum")
    assert total(samples, "phase_seconds", "sum") == pytest.approx(whole, rel=0.01)
    assert whole < done["train_seconds"]
    assert last_value(samples, "auc", split="train") == pytest.approx(done["valid_auc"], abs=0.05)
    assert last_value(samples, "input_index", stage="reading") == 20_000
    assert last_value(samples, "durable_index") == last_value(samples, "step") == done["steps"]


def test_every_slice_is_counted_at_the_coordinator_under_its_worker(clicks, tmp_path):
    flags = ["--batch", 500, "--slice", 100, "--epochs", 1, *EVERY_ROW]
    done = train(clicks, tmp_path, "--model", "lr", *flags, "--workers", 2, "--servers", 1)
    samples = samples_in(tmp_path)
    assert total(samples, "slice_seconds", "count", role="worker") == 200
    assert total(samples, "barrier_seconds", "count", barrier="step") == done["steps"]
    barriers = {it["tags"]["barrier"] for it in select(samples, "barrier_seconds")}
    assert barriers == {"start", "step", "exit"}
    reported = {it["tags"]["member"] for it in select(samples, "memory_bytes")}
    assert reported >= {it["name"] for it in report_state(tmp_path)["members"]}
    assert len(reported) >= 3


def test_sampled_events_carry_their_time_and_only_the_cells_that_were_asked_for(tmp_path):
    data, out = write_awkward(tmp_path / "data.csv"), tmp_path / "run"
    flags = ["--model", "lr", "--epochs", 1, "--no-shuffle", "--batch", 512, *EVERY_ROW]
    events = ["--sample-events", 0.1, "--event-columns", SYNTAX, "--event-time", "when"]
    train(data, out, *flags, *events, "--metrics-every", "1ms")
    samples = samples_in(out)
    check_documented(samples)
    rows = [it["fields"] for it in select(samples, "row")]
    assert 300 < len(rows) < 500
    for row in rows:
        assert row["columns"] == {SYNTAX: f"{SYNTAX}{row['index'] % 3}"}
        assert minute_of(row["event_time"]) == row["index"]
    for point in select(samples, "logloss"):
        assert minute_of(point["event_time"]) == min(512 * point["step"], 4000) - 1
    train(data, tmp_path / "unwatched", *flags)
    assert model_bytes(out) == model_bytes(tmp_path / "unwatched")


def test_rows_are_sampled_once_in_a_run_even_from_standard_input(clicks, tmp_path):
    words = train_words("-", tmp_path, "--model", "lr", "--sample-events", 0.05)
    found = []
    for steps in (2, 4):
        run(*words, "--max-steps", steps, input=clicks.read_bytes())
        samples = samples_in(tmp_path)
        found.append(select(samples, "row"))
    assert found[0] == found[1] != []
    assert samples.index(select(samples, "start")[0]) < samples.index(found[0][0])


def test_a_join_samples_rows_with_their_time_and_blames_no_flag_that_is_absent(tmp_path, start):
    with Pair(tmp_path, start) as pair:
        rows = [["id", "day"], *([f"u{i}", 47000 + i] for i in range(9))]
        pair.write(rows, rows)
        flags = [*PLAIN, "--time", "day", "--within", "1h", "--sample-events", 1]
        started = pair.start_both(*flags)
        finish(started)
    assert "--event-time" not in started["leader"].log()
    events = select(samples_in(pair.out("leader")), "row")
    assert ["event_time" in it["fields"] for it in events] == [True] * 9


def test_event_time_follows_the_rows_in_their_order(tmp_path):
    data = write_awkward(tmp_path / "data.csv", 40 * 1024)
    flags = ["--model", "lr", "--epochs", 1, "--batch", 1024, "--eval-every", 10, "--no-shuffle"]
    train(data, tmp_path / "run", *flags, "--holdout-last", 0.25, "--event-time", "when")
    points = select(samples_in(tmp_path / "run"), "auc", split="valid")
    assert [minute_of(it["event_time"]) + 1 for it in points] == [10240, 20480, 30720]


def test_event_columns_must_exist_but_bad_times_only_warn(clicks, tmp_path):
    words = train_words(clicks, tmp_path / "run", "--max-steps", 1)
    for flags in (["--sample-events", 1, "--event-columns", "town"], ["--event-time", "town"]):
        assert '"town"' in run(*words, *flags, code=2).stderr
        assert not (tmp_path / "run").exists()
    [warning] = warnings_in(run(*words, "--event-time", "city").stderr)
    assert "20,000 of 20,000 rows have no time" in warning
    days = write_csv(
        tmp_path / "days.csv", [["label", "day"], *([i % 2, 47000 + i] for i in range(9))]
    )
    done = run(*train_words(days, tmp_path / "days", "--event-time", "day", *EVERY_ROW))
    assert "day numbers" in done.stderr


def test_cells_that_messages_quote_reach_no_sink_and_no_page(tmp_path, start):
    data = write_awkward(tmp_path / "data.csv")
    with open(data, "a") as file:
        file.write(f"{PRIVATE}label,u,i,c,0\n")
    endless = Run(data, tmp_path)
    process = start(*endless.words("--skip-bad-rows", "--sample-events", 0.1, *HTTP, *OFTEN))
    url = page_url(process)
    wait_for_state(url, lambda it: it["curves"]["train_logloss"], "a point")
    served = [fetch(url + path) for path in ("", "state.json", "metrics")]
    endless.stop()
    assert PRIVATE in process.log()
    assert last_value(samples_in(endless.out), "early_warnings") >= 1
    for text in (*served, *(own_file(endless.out, it).read_text() for it in (".html", ".jsonl"))):
        assert PRIVATE not in text
    assert MARKUP not in served[0]
    assert MARKUP in [it["name"] for it in report_state(endless.out)["schema"]["columns"]]


def test_after_a_rollback_and_a_kill_the_curves_are_whole_and_have_no_step_twice(
    clicks, tmp_path, start
):
    endless = Run(clicks, tmp_path)
    words = endless.words("--workers", 1, "--servers", 1, *HTTP, "--metrics-every", "5ms")
    killed = start(*words)
    wait_until(lambda: newest_step(endless.out) > 0, "a checkpoint")
    os.kill(*endless.wait_for("server", 1).values(), signal.SIGKILL)
    wait_for_log(killed, "going back")
    endless.wait_for_progress()
    state = wait_for_state(page_url(killed), lambda it: last_value(it["series"], "restarts"), "it")
    assert last_value(state["series"], "members", role="worker") == 1
    wait_until(
        lambda: (
            '"rollbacks","type":"counter","tags":{},"value":1'
            in own_file(endless.out, ".jsonl").read_text()
        ),
        "the count",
    )
    endless.wait_for_progress()
    killed.kill()
    killed.wait()

    saved = newest_step(endless.out)
    run(*endless.words("--metrics-every", "5ms", "--max-steps", saved + 200))
    samples, state = samples_in(endless.out), report_state(endless.out)
    check_documented(samples)
    assert not doubled_steps(samples)
    assert [it["step"] for it in samples] == sorted(it["step"] for it in samples)
    steps = [step for step, _ in state["curves"]["train_logloss"]]
    assert steps == sorted(set(steps))
    assert (steps[0] < saved, steps[-1]) == (True, saved + 200)
    marks = [it["text"] for it in state["messages"] if it["level"] != "note"]
    assert any("going back" in text for text in marks)
    assert marks[-1] == f"resumed from step {saved:,}"


def test_a_validation_that_a_stop_cut_short_is_published_at_its_own_step(clicks, tmp_path, start):
    flags = ["--model", "lr", "--slice", 8, "--holdout", 0.9, "--eval-every", 1, *ENDLESS]
    words = train_words(clicks, tmp_path / "run", *flags, "--threads", 1)

    def stop_while_validating():
        process = start(*words, "--fresh")
        wait_for_log(process, "train logloss")
        process.terminate()
        process.finish(143)
        assert "run the same command without --fresh to go on" in process.log()
        step = newest_step(tmp_path / "run")
        return not any(it["step"] == step for it in validations()) and step

    def validations():
        return select(samples_in(tmp_path / "run"), "auc", split="valid")

    saved = wait_until(stop_while_validating, "a stop in a validation")
    run(*words, "--max-steps", saved + 2)
    assert [it["step"] for it in validations()] == list(range(1, saved + 3))


def test_a_finished_run_that_lost_its_report_gets_it_back_from_its_metrics(clicks, tmp_path):
    train(clicks, tmp_path, "--model", "lr")
    before, lines = report_state(tmp_path), (tmp_path / "metrics.jsonl").read_text()
    (tmp_path / "report.html").unlink()
    train(clicks, tmp_path, "--model", "lr")
    after = report_state(tmp_path)
    assert after["curves"]["valid_auc"] == before["curves"]["valid_auc"] != []
    assert after["plots"] == before["plots"]
    assert (tmp_path / "metrics.jsonl").read_text() == lines


def test_one_process_says_when_it_waits_for_its_disk(clicks, tmp_path, start):
    endless = Run(clicks, tmp_path)
    flags = ["--model", "lr", "--batch", 8, "--checkpoint-every", "1steps", *EVERY_ROW, *ENDLESS]
    url = page_url(start(*train_words(clicks, endless.out, *flags, *HTTP)))

    def is_saving(state):
        return any("checkpoint" in it["waiting_for"] for it in state.get("members", []))

    wait_for_state(url, is_saving, "a wait for a checkpoint")
    endless.stop()


def test_a_full_disk_under_the_metrics_costs_one_warning(clicks, tmp_path):
    (tmp_path / "metrics.jsonl").symlink_to("/dev/full")
    [warning] = warnings_in(run(*train_words(clicks, tmp_path, "--model", "lr", *OFTEN)).stderr)
    assert "No space left" in warning
    assert report_state(tmp_path)["state"] == "finished"


def test_the_server_is_read_only_and_a_silent_client_holds_nothing_up(clicks, tmp_path, start):
    endless = Run(clicks, tmp_path)
    host, port = page_url(start(*endless.words(*HTTP))).split("/")[2].split(":")

    def ask(method, path):
        link = http.client.HTTPConnection(host, int(port))
        link.request(method, path)
        answer = link.getresponse()
        link.close()
        return answer.status, answer.getheader("Content-Type")

    with socket.create_connection((host, int(port))) as silent:
        silent.sendall(b"GET / HT")
        assert ask("GET", "/metrics") == (200, "text/plain; version=0.0.4; charset=utf-8")
        assert ask("HEAD", "/?x=1") == (200, "text/html; charset=utf-8")
        assert ask("POST", "/")[0] == 405
        for path in ("/run.key", "/../run.key", "/model.safetensors"):
            assert ask("GET", path)[0] == 404
        endless.wait_for_progress()
        endless.stop()


def test_bad_watching_flags_are_refused_before_any_work(clicks, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flag, value, words in [
            ("--http", f"127.0.0.1:{taken.getsockname()[1]}", "already in use"),
            ("--http", "8080", "HOST:PORT"),
            ("--http", ":8080", "HOST:PORT"),
            ("--metrics", "prometheus://127.0.0.1:1", "Prometheus scrapes --http"),
        ]:
            assert words in run(*train_words(clicks, tmp_path / "run", flag, value), code=2).stderr
            assert not (tmp_path / "run").exists()


def test_a_join_measures_its_rows_and_its_link_through_cuts(tmp_path, start):
    with Pair(tmp_path, start) as pair:
        pair.write(*overlapping(5000))
        watched = ["--negatives", 0.5, "--stats-by", "city", "--event-columns", "label"]
        with pair.proxied(cuts=[100_000, 200_000]):
            reports = finish(pair.start_both(leader=[*watched, "--sample-events", 1]))
    for role, report in zip(("leader", "follower"), reports, strict=True):
        samples = samples_in(pair.out(role))
        check_documented(samples)
        assert last_value(samples, "join_rows", fate="joined") == report["joined"]
        assert last_value(samples, "join_rows", fate="unjoined") == report["unjoined"]
        assert last_value(samples, "join_rate", side="peer") == pytest.approx(
            report["peer_join_rate"]
        )
        assert last_value(samples, "bridge_resent") == report["resent"]
        assert last_value(samples, "bridge_reconnections") == report["reconnections"] == 2
        assert total(samples, "bridge_connect_seconds", "count") == 3
        assert total(samples, "bridge_drain_seconds", "count") == 1
        assert total(samples, "join_block_seconds", "count") == last_value(
            samples, "join_block_index"
        )
        for side in ("own", "peer"):
            assert last_value(samples, "join_read_index", side=side) == 5000
            assert last_value(samples, "durable_index", side=side) == 3
        assert report["unjoined_ids"][0] not in json.dumps([samples, report_state(pair.out(role))])

    ours, theirs = samples_in(pair.out("leader")), samples_in(pair.out("follower"))
    assert last_value(ours, "bridge_sent") == last_value(theirs, "bridge_received")
    for value, counts in reports[0]["by"]["city"].items():
        assert last_value(ours, "join_rows_by", value=value, fate="negative") == counts["negatives"]
    negatives = select(ours, "join_row", fate="negative")
    assert len(negatives) == reports[0]["negatives"]
    for fields in (it["fields"] for it in negatives):
        _, city, label = pair.tables["leader"][fields["line"] - 1]
        assert fields["columns"] == {"city": city, "label": label}


def test_the_report_of_an_empty_join_says_so_without_an_id(tmp_path, start):
    with Pair(tmp_path, start) as pair:
        pair.write([["id"], [PRIVATE + "a"]], [["id"], [PRIVATE + "b"]])
        assert PRIVATE in pair.refuse(*PLAIN)[0]
    assert report_state(pair.out("leader"))["reason"].startswith("the join is empty")
    assert PRIVATE not in own_file(pair.out("leader"), "report.html").read_text()


def test_two_parties_measure_their_waits_and_only_the_label_holder_has_scores(tmp_path, start):
    with Pair(tmp_path, start) as pair:
        pair.write(*overlapping(3000))
        pair.join(*PLAIN)
        flags = [
            "--key",
            pair.key,
            "--model",
            "lr",
            "--epochs",
            2,
            "--json",
            "--sample-events",
            0.1,
        ]
        address, outs = f"127.0.0.1:{pair.port}", [tmp_path / "holder", tmp_path / "other"]
        started = [
            start(*train_words(pair.out("leader"), outs[0], "--listen", address, *flags)),
            start("train", pair.out("follower"), "--out", outs[1], "--connect", address, *flags),
        ]
        results = [json.loads(process.finish()) for process in started]
    for out, result in zip(outs, results, strict=True):
        samples = samples_in(out)
        check_documented(samples)
        assert total(samples, "phase_seconds", "sum", phase="peer") > 0
        assert last_value(samples, "durable_index", side="peer") == result["steps"]
        assert last_value(samples, "bridge_sent") > result["steps"]
        assert select(samples, "row")
        assert bool(select(samples, "auc")) == ("plots" in report_state(out)) == (out == outs[0])


@pytest.mark.parametrize("mode", [0o600, 0o400], ids=oct)
@pytest.mark.parametrize("fresh", [[], ["--fresh"]], ids=["resumed", "fresh"])
def test_a_report_and_metrics_that_are_written_again_keep_their_mode(clicks, tmp_path, mode, fresh):
    out = tmp_path / "run"
    train(clicks, out, "--model", "lr", "--max-steps", 5)
    private = [out / "report.html", out / "metrics.jsonl"]
    before = [path.read_bytes() for path in private]
    for path in private:
        path.chmod(mode)
    train(clicks, out, "--model", "lr", "--max-steps", 9, *fresh)
    for path, old in zip(private, before, strict=True):
        assert path.read_bytes() != old
        assert path.stat().st_mode & 0o777 == mode
