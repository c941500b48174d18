"""elasticsearch+http:// against a real OpenSearch."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from endless import Run, wait_for_log
from harness import train, wait_until
from parties import PLAIN, Pair
from runs import newest_step
from watching import (
    MARKUP,
    OFTEN,
    PRIVATE,
    SYNTAX,
    doubled_steps,
    fetch,
    samples_in,
    select,
    warnings_in,
    write_awkward,
)

SERVER = "http://127.0.0.1:9200"
NOBODY = 65534


@pytest.fixture(scope="module", autouse=True)
def opensearch(serve, installed):
    prefix, home = installed / "opensearch", Path(tempfile.mkdtemp())
    shutil.copytree(prefix / "libexec/opensearch/config", home / "config")
    options = home / "config/jvm.options"  # Its logs are in a directory that is not nobody's.
    lines = options.read_text().splitlines(keepends=True)
    options.write_text("".join(line for line in lines if "logs/" not in line))
    for path in (home, *home.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    settings = {
        "discovery.type": "single-node",
        "network.host": "127.0.0.1",
        "cluster.routing.allocation.disk.threshold_enabled": "false",
        "path.data": home / "data",
        "path.logs": home / "logs",
    }
    environment = {
        "PATH": os.defpath,
        "OPENSEARCH_JAVA_HOME": str(prefix / "lib/jvm"),
        "OPENSEARCH_PATH_CONF": str(home / "config"),
        "OPENSEARCH_TMPDIR": str(home),
        "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
    }
    server = serve(
        [prefix / "bin/opensearch", *(f"-E{key}={value}" for key, value in settings.items())],
        lambda log: json.loads(fetch(f"{SERVER}/_cluster/health"))["status"] == "green",
        env=environment,
        cwd=home,
        user=NOBODY,
        group=NOBODY,
        extra_groups=[],
    )
    # A cold server takes longer over its first document than the end of a short run waits.
    fetch(f"{SERVER}/_index_template/warm", {"index_patterns": ["warm"]}, "PUT")
    fetch(f"{SERVER}/warm/_doc?refresh", {"value": 1})
    yield server
    server.kill()
    server.wait()
    shutil.rmtree(home)


def sink(index):
    return ["--metrics", f"elasticsearch+{SERVER}/{index}"]


def documents(index, query=None):
    fetch(f"{SERVER}/{index}/_refresh?ignore_unavailable", method="POST")
    body = {"size": 10_000, "query": query or {"match_all": {}}, "sort": ["_doc"]}
    found = json.loads(fetch(f"{SERVER}/{index}/_search?ignore_unavailable", body))
    return [hit["_source"] for hit in found["hits"]["hits"]]


def curves(index):
    return documents(index, {"terms": {"name": ["logloss", "auc", "rows_per_second"]}})


def points(samples, name, **tags):
    return sorted((it["step"], it["value"]) for it in select(samples, name, **tags))


def test_every_sample_becomes_one_document_that_can_be_queried(tmp_path):
    data, out = write_awkward(tmp_path / "data.csv"), tmp_path / SYNTAX
    events = ["--sample-events", 0.05, "--event-time", "when"]
    events += ["--event-columns", MARKUP, "--event-columns", SYNTAX]
    done = train(data, out, "--epochs", 3, "--ignore", "when", *sink("whole"), *events)
    assert "metrics_dropped" not in done
    stored, written = documents("whole"), samples_in(out)
    assert sorted(it["name"] for it in stored) == sorted(it["name"] for it in written)
    assert points(stored, "auc", split="valid") == points(written, "auc", split="valid") != []
    assert {it["run"] for it in stored} == {SYNTAX}
    assert PRIVATE not in json.dumps(stored)

    # The template makes text exact, and times dates.
    column = "fields.columns." + SYNTAX.replace(".", "%2E")
    first_day = {"range": {"fields.event_time": {"lt": "2030-01-01||+1d"}}}
    found = documents("whole", {"bool": {"filter": [{"term": {column: SYNTAX + "1"}}, first_day]}})
    rows = [it["fields"]["index"] for it in select(written, "row")]
    wanted = [index for index in rows if index % 3 == 1 and index < 24 * 60]
    assert sorted(it["fields"]["index"] for it in found) == sorted(wanted) != []


def test_steps_that_are_replayed_after_a_kill_add_no_documents(clicks, tmp_path, start):
    flags = ["--model", "lr", "--batch", 200, "--eval-every", 10, "--metrics-every", "1h"]
    flags += ["--epochs", 1, "--keep-checkpoints", 100, *sink("replayed")]
    train(clicks, tmp_path, *flags, "--max-steps", 60)
    for saved in (tmp_path / "checkpoints").iterdir():  # As a kill before these saves leaves it.
        if int(saved.name[5:]) > 20:
            shutil.rmtree(saved)
    assert train(clicks, tmp_path, *flags)["resumed_from_step"] == 20
    stored = curves("replayed")
    assert not doubled_steps(stored)
    assert [step for step, _ in points(stored, "auc", split="valid")] == list(range(10, 91, 10))

    train(clicks, tmp_path, *flags, "--fresh")
    assert len(curves("replayed")) == 2 * len(stored)
    assert len({it["run_id"] for it in curves("replayed")}) == 2


def test_a_server_that_freezes_for_a_while_gets_every_point_once(
    opensearch, clicks, tmp_path, start
):
    endless = Run(clicks, tmp_path)
    process = start(*endless.words("--metrics-every", "100ms", *sink("frozen")))
    wait_until(lambda: curves("frozen"), "the first documents")
    opensearch.send_signal(signal.SIGSTOP)
    try:
        wait_for_log(process, "does not answer")
        endless.wait_for_progress()
    finally:
        opensearch.send_signal(signal.SIGCONT)
    thawed = newest_step(endless.out)
    wait_until(lambda: max(it["step"] for it in curves("frozen")) > thawed, "the queue to empty")
    endless.stop()
    process.finish(None)
    assert len(warnings_in(process.log())) == 1
    assert points(curves("frozen"), "logloss") == points(samples_in(endless.out), "logloss")


def test_documents_that_the_server_refuses_are_counted_and_the_rest_arrive(clicks, tmp_path):
    mapping = {"properties": {"tags": {"properties": {"split": {"type": "long"}}}}}
    fetch(f"{SERVER}/picky", {"mappings": mapping}, "PUT")
    done = train(clicks, tmp_path, "--model", "lr", "--epochs", 2, *sink("picky"))
    refused = [it for it in samples_in(tmp_path) if "split" in it["tags"]]
    assert done["metrics_dropped"] == len(refused) > 0
    assert len(documents("picky")) == len(samples_in(tmp_path)) - len(refused)


def test_a_join_can_be_broken_down_by_a_column_in_the_index(tmp_path, start):
    with Pair(tmp_path, start) as pair:
        leader = [["id", MARKUP], *([f"{PRIVATE}{i}", f"{SYNTAX}{i % 2}"] for i in range(100))]
        pair.write(leader, [["id"], *([f"{PRIVATE}{i}"] for i in range(0, 100, 2))])
        watched = ["--stats-by", MARKUP, "--sample-events", 1, *OFTEN, *sink("join")]
        pair.join(*PLAIN, leader=watched)
    terms = [{"term": {"tags.column": MARKUP}}, {"term": {"tags.fate": "unjoined"}}]
    unjoined = documents("join", {"bool": {"filter": terms}})
    assert {it["tags"]["value"]: it["value"] for it in unjoined} == {
        SYNTAX + "0": 0,
        SYNTAX + "1": 50,
    }
    events = select(documents("join"), "join_row", fate="unjoined")
    assert [it["fields"]["columns"] for it in events] == [{MARKUP: SYNTAX + "1"}] * 50
    assert PRIVATE not in json.dumps(documents("join"))
