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
    forget_checkpoints_after,
    samples_in,
    select,
    warnings_in,
    write_awkward,
)

SERVER = "http://127.0.0.1:9200"
NOBODY = 65534
EVENTS = ["--sample-events", 0.05, "--event-time", "when", "--event-columns", f"{MARKUP},{SYNTAX}"]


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
    yield server
    server.kill()
    server.wait()
    shutil.rmtree(home)


def sink(index="runs"):
    return ["--metrics", f"elasticsearch+{SERVER}/{index}"]


def documents(out, query=None, index="runs"):
    fetch(f"{SERVER}/{index}/_refresh", method="POST")
    terms = [{"term": {"run": out.name}}, query or {"match_all": {}}]
    body = {"size": 10_000, "query": {"bool": {"filter": terms}}, "sort": ["_doc"]}
    found = json.loads(fetch(f"{SERVER}/{index}/_search", body))
    return [hit["_source"] for hit in found["hits"]["hits"]]


def curves(out):
    return documents(out, {"terms": {"name": ["logloss", "auc", "rows_per_second"]}})


@pytest.fixture(scope="module", autouse=True)
def awkward(opensearch, tmp_path_factory):
    """The data of a first run, which makes the template and the index. That and its new fields can
    take a cold server longer than the end of a short run waits."""
    directory = tmp_path_factory.mktemp("first")
    data = write_awkward(directory / "data.csv")
    flags = ["--epochs", 1, "--fresh", *EVENTS, *sink()]
    wait_until(lambda: "metrics_dropped" not in train(data, directory / "first", *flags), "a run")
    return data


def points(samples, name, **tags):
    return sorted((it["step"], it["value"]) for it in select(samples, name, **tags))


def test_every_sample_becomes_one_document_that_can_be_queried(awkward, tmp_path):
    out = tmp_path / SYNTAX
    done = train(awkward, out, "--epochs", 3, "--ignore", "when", *sink(), *EVENTS)
    assert "metrics_dropped" not in done
    stored, written = documents(out), samples_in(out)
    assert sorted(it["name"] for it in stored) == sorted(it["name"] for it in written)
    assert points(stored, "auc", split="valid") == points(written, "auc", split="valid") != []
    assert PRIVATE not in json.dumps(stored)

    # The template makes text exact, and times dates.
    column = "fields.columns." + SYNTAX.replace(".", "%2E")
    first_day = {"range": {"fields.event_time": {"lt": "2030-01-01||+1d"}}}
    found = documents(out, {"bool": {"filter": [{"term": {column: SYNTAX + "1"}}, first_day]}})
    rows = [it["fields"]["index"] for it in select(written, "row")]
    wanted = [index for index in rows if index % 3 == 1 and index < 24 * 60]
    assert sorted(it["fields"]["index"] for it in found) == sorted(wanted) != []


def test_steps_that_are_replayed_after_a_kill_add_no_documents(clicks, tmp_path, start):
    flags = ["--model", "lr", "--batch", 200, "--eval-every", 10, "--metrics-every", "1h"]
    flags += ["--epochs", 1, "--keep-checkpoints", 100, *sink()]
    train(clicks, tmp_path, *flags, "--max-steps", 60)
    forget_checkpoints_after(tmp_path, 20)
    assert train(clicks, tmp_path, *flags)["resumed_from_step"] == 20
    stored = curves(tmp_path)
    assert not doubled_steps(stored)
    assert [step for step, _ in points(stored, "auc", split="valid")] == list(range(10, 91, 10))

    train(clicks, tmp_path, *flags, "--fresh")
    assert len(curves(tmp_path)) == 2 * len(stored)
    assert len({it["run_id"] for it in curves(tmp_path)}) == 2


def test_a_server_that_freezes_for_a_while_gets_every_point_once(
    opensearch, clicks, tmp_path, start
):
    endless = Run(clicks, tmp_path)
    process = start(*endless.words("--metrics-every", "100ms", *sink()))
    wait_until(lambda: curves(endless.out), "the first documents")
    opensearch.send_signal(signal.SIGSTOP)
    try:
        wait_for_log(process, "does not answer")
        endless.wait_for_progress()
    finally:
        opensearch.send_signal(signal.SIGCONT)
    thawed = newest_step(endless.out)
    wait_until(lambda: max(it["step"] for it in curves(endless.out)) > thawed, "the queue to empty")
    endless.stop()
    process.finish(None)
    assert len(warnings_in(process.log())) == 1
    assert points(curves(endless.out), "logloss") == points(samples_in(endless.out), "logloss")


def test_documents_that_the_server_refuses_are_counted_and_the_rest_arrive(clicks, tmp_path):
    fields = {"run": {"type": "keyword"}, "tags": {"properties": {"split": {"type": "long"}}}}
    fetch(f"{SERVER}/picky", {"mappings": {"dynamic": False, "properties": fields}}, "PUT")
    done = train(clicks, tmp_path, "--model", "lr", "--epochs", 2, *sink("picky"))
    refused = [it for it in samples_in(tmp_path) if "split" in it["tags"]]
    assert done["metrics_dropped"] == len(refused) > 0
    assert len(documents(tmp_path, index="picky")) == len(samples_in(tmp_path)) - len(refused)


def test_a_join_can_be_broken_down_by_a_column_in_the_index(tmp_path, start):
    with Pair(tmp_path, start) as pair:
        leader = [["id", MARKUP], *([f"{PRIVATE}{i}", f"{SYNTAX}{i % 2}"] for i in range(100))]
        pair.write(leader, [["id"], *([f"{PRIVATE}{i}"] for i in range(0, 100, 2))])
        watched = ["--stats-by", MARKUP, "--sample-events", 1, *OFTEN, *sink()]
        pair.join(*PLAIN, leader=watched)
    terms = [{"term": {"tags.column": MARKUP}}, {"term": {"tags.fate": "unjoined"}}]
    unjoined = documents(pair.out("leader"), {"bool": {"filter": terms}})
    assert {it["tags"]["value"]: it["value"] for it in unjoined} == {
        SYNTAX + "0": 0,
        SYNTAX + "1": 50,
    }
    events = select(documents(pair.out("leader")), "join_row", fate="unjoined")
    assert [it["fields"]["columns"] for it in events] == [{MARKUP: SYNTAX + "1"}] * 50
    assert PRIVATE not in json.dumps(documents(pair.out("leader")))
