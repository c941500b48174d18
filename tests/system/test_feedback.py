"""What a person sees: progress, the epoch table, help, complaints about flags, and metrics."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest
from harness import DEADLINE_S, command, run, train, wait_until, write_csv
from runs import ENDLESS, EVERY_ROW, checkpoint_path, metrics, train_words

PROGRESS = r" *\d+% +[\d.]+[kMG]? rows +[\d.]+[kMG]? rows/s +\d+:\d\d:\d\d left"


def test_a_terminal_gets_a_bar_that_is_wiped_before_a_message(clicks, tmp_path):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    seen = bytearray()

    def shows(pattern):
        with suppress(BlockingIOError):
            seen.extend(os.read(screen, 1 << 16))
        return re.search(pattern, seen.decode())

    words = command(*train_words(clicks, tmp_path, *ENDLESS, *EVERY_ROW, "--threads", 1))
    process = subprocess.Popen(words, stderr=terminal)
    try:
        wait_until(lambda: shows(rf"\rtraining \[[# ]+\]{PROGRESS}"), "the bar")
        process.terminate()
        wait_until(lambda: shows("muster: stopped"), "the message")
        assert process.wait(DEADLINE_S) == 128 + signal.SIGTERM
        assert not re.search(r"left\x1b\[K[^\r]", seen.decode())
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)


def test_a_log_gets_progress_as_plain_lines(clicks, tmp_path, start):
    slow = ["--batch", 1, "--hidden", "2000,2000", "--threads", 1]
    process = start(*train_words(clicks, tmp_path, *ENDLESS, *slow))
    wait_until(lambda: re.search(rf"\ntraining {PROGRESS}\n", process.log()), "a line of progress")
    assert not re.search(rb"[\r\x1b]", process.log_path.read_bytes())


def test_control_characters_in_names_and_paths_do_not_reach_the_terminal(tmp_path):
    labels = ["red\x1b[31m", "wipe\x1b[2k"]
    rows = [[*labels, "c\x07"], *([at % 2, at % 3 % 2, f"a\x1b[1m{at % 5}"] for at in range(300))]
    data, out = write_csv(tmp_path / "in.csv", rows), tmp_path / "bold\x1b[1m"
    for words in (
        ["train", data, "--label", labels[0], "--label", labels[1], "--out", out, "--epochs", 1],
        ["eval", out, data, "--by", "c\x07", "--importance"],
        ["inspect", out],
    ):
        done = run(*words)
        assert "red?[31m" in done.stdout
        assert not re.search(r"[\x07\x1b]", done.stdout + done.stderr)


def test_the_table_has_a_line_for_each_epoch_and_marks_the_best(clicks, tmp_path):
    done = run(*train_words(clicks, tmp_path, "--epochs", 5, "--recipe", 1, "--json"))
    figures = json.loads(done.stdout)
    head, *lines = done.stderr.splitlines()[-6:]
    assert re.fullmatch(r" +epoch +step +train logloss +valid logloss +valid auc +rows/s", head)
    table = [line.split() for line in lines]
    steps = [[str(epoch), str(epoch * figures["steps"] // 5)] for epoch in range(1, 6)]
    assert [cells[:2] for cells in table] == steps
    best = [cells for cells in table if cells[-1] == "best"][-1]
    assert int(best[1]) == figures["best_step"] < figures["steps"]
    assert best[3:5] == [f"{figures['valid_logloss']:.5f}", f"{figures['valid_auc']:.5f}"]


def test_without_json_the_result_is_a_line_for_each_field(clicks, tmp_path):
    done = run(*train_words(clicks, tmp_path, "--max-steps", 3))
    printed = dict(line.split() for line in done.stdout.splitlines())
    assert printed.keys() == train(clicks, tmp_path, "--max-steps", 3).keys()
    assert (printed["model"], printed["steps"]) == (str(tmp_path / "model.safetensors"), "3")


@pytest.mark.parametrize(
    ("name", "flag"), [("train", "--label"), ("predict", "--keep"), ("eval", "--group")]
)
def test_help_lists_each_command_with_its_flags_and_examples(name, flag):
    assert f"\n  {name} " in run("--help").stdout
    text = run(name, "--help").stdout
    assert f"\n  {flag} " in text
    assert f"Examples:\n  muster {name} " in text
    assert max(map(len, text.splitlines())) <= 100


def test_a_run_that_is_given_after_the_data_is_pointed_out(clicks, tmp_path):
    said = run(*train_words(clicks, tmp_path, "--max-steps", 3, "--add-features", "city")).stderr
    assert "--add-features has no effect until a run has --init-from" in said
    assert "the run comes before the data" in run("predict", clicks, tmp_path, code=2).stderr


def test_help_leads_with_what_most_people_need():
    first_screen = "\n".join(run("train", "--help").stdout.splitlines()[:40])
    for flag in ("--label", "--target", "--out", "--model", "--user", "--item", "--time"):
        assert f"\n  {flag} " in first_screen


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "Usage:"),
        (["trian"], 'no command "trian"'),
        (["train"], "DATA..."),
        (["train", "data.csv", "--label", "label"], "--out RUN"),
        (["train", "data.csv", "--out", "run"], "--label COL"),
        (["predict", "run"], "RUN DATA..."),
    ],
    ids=str,
)
def test_an_incomplete_command_says_what_it_lacks(tmp_path, words, said):
    refused = run(*words, code=2, cwd=tmp_path)
    assert said in refused.stderr
    assert refused.stdout == ""


@pytest.mark.parametrize(
    "flags",
    [
        "--nonsense",
        "--epoch 3",
        "--epochs",
        "--epochs 0",
        "--epochs 1.5",
        "--epochs 99999999999999999999",
        "--fresh=yes",
        "--model tree",
        "--dim -1",
        "--hidden 8,,8",
        "--learning-rate nan",
        "--dropout 1",
        "--holdout 1",
        "--threads 0",
        "--max-memory lots",
        "--checkpoint-every 30",
        "--slice 1 --batch 2000",
        "--group user",
    ],
)
def test_a_bad_flag_is_named_and_makes_no_directory(clicks, tmp_path, flags):
    refused = run(*train_words(clicks, tmp_path / "run", *flags.split()), code=2)
    assert re.match(r"[\w-]+", flags)[0] in refused.stderr.splitlines()[-1]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--dim 4 --model lr",
        "--hidden 4 --model fm",
        "--dropout 0.5 --model fm",
        "--l1 2",
        "--patience 2 --holdout 0",
        "--eval-every 2 --holdout 0",
    ],
)
def test_a_flag_with_no_effect_is_warned_of(clicks, tmp_path, flags):
    done = run(*train_words(clicks, tmp_path, "--max-steps", 1, *flags.split()))
    assert f"warning: {flags.split()[0]} has no effect" in done.stderr


def test_metrics_hold_counters_gauges_and_timers_that_match_the_result(clicks, tmp_path):
    done = train(clicks, tmp_path, "--epochs", 2, *EVERY_ROW, "--metrics-every", "1ms")
    rows, ids = metrics(tmp_path, "rows")[-1], metrics(tmp_path, "table_ids")[-1]
    assert (rows["type"], rows["step"], rows["value"]) == ("counter", done["steps"], 40_000)
    assert (ids["type"], ids["value"]) == ("gauge", done["ids"])
    timers = metrics(tmp_path, "step_seconds")
    assert sum(timer["count"] for timer in timers) == done["steps"]
    assert all(0 < timer["p50"] <= timer["p99"] <= timer["max"] for timer in timers)
    phases = {line["tags"]["phase"] for line in metrics(tmp_path, "phase_seconds")}
    assert phases >= {"pull", "compute", "apply"}


def test_steps_that_are_replayed_appear_once_in_the_metrics(clicks, tmp_path):
    flags = ["--eval-every", 5, "--checkpoint-every", "20steps", "--metrics-every", "1h"]
    flags += ["--keep-checkpoints", 100, "--epochs", 1]
    train(clicks, tmp_path, *flags, "--max-steps", 40)
    (checkpoint_path(tmp_path, 40) / "manifest.json").unlink()
    with open(tmp_path / "metrics.jsonl", "a") as file:
        file.write('{"time":"cut sho')
    assert 20 <= train(clicks, tmp_path, *flags, "--max-steps", 60)["resumed_from_step"] < 40
    validated = [line for line in metrics(tmp_path, "auc") if line["tags"]["split"] == "valid"]
    for lines in (metrics(tmp_path, "rows"), validated):
        assert [line["step"] for line in lines] == list(range(5, 61, 5))
