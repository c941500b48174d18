"""s3:// against a real MinIO, which checks signatures, and a relay that spoils chosen requests."""

import gzip
import http.client
import http.server
import os
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.fs
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from following import (
    SMALL,
    cursor,
    follow_words,
    numbered,
    set_aside,
    stop,
    undisturbed,
    wait_for,
    wait_for_files,
)
from harness import DEADLINE_S, model_bytes, run
from tables import ROWS, fit, fitted, parse, save, spell

MINIO_PORT = 9000
KEYS = {"AWS_ACCESS_KEY_ID": "example-key", "AWS_SECRET_ACCESS_KEY": "example-secret"}
TABLE = pyarrow.csv.read_csv(pa.BufferReader(spell(ROWS)))


@pytest.fixture(scope="module", autouse=True)
def environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in KEYS.items():
            patch.setenv(name, value)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{MINIO_PORT}")
        yield


@pytest.fixture(scope="module")
def put(environment, installed, serve, tmp_path_factory):
    """Stores an object in the bucket `logs`, and gives its URL."""
    address, (key, secret) = f"127.0.0.1:{MINIO_PORT}", KEYS.values()
    settings = {"ROOT_USER": key, "ROOT_PASSWORD": secret, "BROWSER": "off", "UPDATE": "off"}
    serve(
        [
            installed / "minio/bin/minio",
            "server",
            "--address",
            address,
            tmp_path_factory.mktemp("s"),
        ],
        lambda _: urllib.request.urlopen(f"http://{address}/minio/health/cluster").status == 200,
        env=os.environ | {f"MINIO_{name}": value for name, value in settings.items()},
    )
    store = pyarrow.fs.S3FileSystem(
        endpoint_override=f"http://{address}", region="us-east-1", allow_bucket_creation=True
    )
    store.create_dir("logs")

    def putter(key, content):
        with store.open_output_stream(f"logs/{key}", compression=None) as out:
            out.write(content)
        return f"s3://logs/{key}"

    return putter


def as_bytes(table, write=pq.write_table, **keywords):
    out = pa.BufferOutputStream()
    write(table, out, **keywords)
    return out.getvalue().to_pybytes()


class Relay(http.server.BaseHTTPRequestHandler):
    """Passes requests on. For each range of an object it first asks the server's `decide`, with the
    count of ranges so far, which may answer "cut" or 503. While it `is_down`, all get 503."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        fault = None
        if "Range" in self.headers:
            with self.server.lock:
                self.server.ranges = count = self.server.ranges + 1
            fault = self.server.decide(count)
        self.server.asked.append(self.path)
        if fault == 503 or self.server.is_down:
            self.send_error(503)
            return
        minio = http.client.HTTPConnection("127.0.0.1", MINIO_PORT)
        minio.request(self.command, self.path, headers=dict(self.headers))
        answer = minio.getresponse()
        body = answer.read()
        minio.close()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if answer.getheader("Content-Length") is None:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)
        self.server.sent += len(body)
        self.close_connection = fault == "cut"

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def relay(put, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.ranges, server.sent, server.decide = 0, 0, lambda _: None
        server.lock = threading.Lock()
        server.asked, server.is_down = [], False
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    place = tmp_path_factory.mktemp("trained")
    fit(place / "run", save(place / "a.csv", ROWS))
    return place / "run"


def large_table(seed):
    """It takes several requests in any format, and nearly all of it is the column `noise`."""
    draw = np.random.default_rng(seed)
    noise = [draw.bytes(1500).hex() for _ in range(4000)]
    return pa.concat_tables([TABLE] * 10).append_column("noise", [noise])


LARGE = {
    "parquet": lambda table: as_bytes(table, row_group_size=1000, compression="none"),
    "csv": lambda table: as_bytes(table, pyarrow.csv.write_csv),
    "orc": lambda table: as_bytes(
        table, pyarrow.orc.write_table, stripe_size=2**21, batch_size=500
    ),
}


@pytest.fixture(scope="module", params=LARGE)
def large(request, tmp_path_factory):
    """The bytes of a large object, the model that they give, and other bytes of the same size."""
    place, write = tmp_path_factory.mktemp("large"), LARGE[request.param]
    content = write(large_table(0))
    return content, fitted(place / "run", save(place / "data", content)), write(large_table(1))


FORMS = {
    "a.parquet": as_bytes(TABLE),
    "a.orc": as_bytes(TABLE, pyarrow.orc.write_table),
    "a b+é.csv": spell(ROWS),
    "a.csv.gz": gzip.compress(spell(ROWS)),
}


@pytest.mark.parametrize("name", FORMS)
def test_an_object_gives_the_model_of_its_file(put, trained, tmp_path, name):
    assert fitted(tmp_path / "run", put(f"forms/{name}", FORMS[name])) == model_bytes(trained)


def test_a_prefix_of_more_than_a_thousand_objects_is_read_whole_and_in_order(put, trained):
    put("many/_SUCCESS", b"")
    put("many/_temporary/0.parquet", b"unfinished")

    def put_one(at):
        """A listing comes in pages of 1,000. Only every tenth object is a table, to save time."""
        name = f"many/day={at // 1050}/{at:04}.{'parquet' if at % 10 == 9 else 'crc'}"
        put(name, as_bytes(TABLE[:1].append_column("n", [[at]])))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put_one, range(1100)))

    def kept(url):
        return [
            row[:2] for row in parse(run("predict", trained, url, "--keep", "day,n").stdout)[1:]
        ]

    wanted = [[str(at // 1050), str(at)] for at in range(9, 1100, 10)]
    assert kept("s3://logs/many") == wanted
    assert kept("s3://logs/many/day=1/") == kept("s3://logs/m*/day=[1]") == wanted[105:]
    assert kept("s3://logs/many/**/10?9.parquet") == wanted[100:]


def test_objects_with_no_extension_are_read_beside_parquet_and_markers_are_not(put, trained):
    put("hive/day=1_$folder$", b"")
    put("hive/day=1/000000_0", as_bytes(TABLE[:100]))
    put("hive/day=1/part-1.parquet", as_bytes(TABLE[100:]))
    done = run("predict", trained, "s3://logs/hive", "--keep", "day")
    assert [row[0] for row in parse(done.stdout)[1:]] == ["1"] * 400
    assert "warning" not in done.stderr


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_table_that_keeps_replaced_files_gets_a_warning(put, trained, log):
    table = f"table-{len(log)}"
    put(f"{table}/{log}", b"{}")
    put(f"{table}/data/day=1/a.parquet", as_bytes(TABLE))
    said = run("eval", trained, f"s3://logs/{table}/data/day=*").stderr
    assert f"s3://logs/{table}/{log.split('/')[0]} is the log of" in said


@pytest.mark.parametrize("fault", ["cut", 503])
def test_a_fault_in_mid_file_changes_nothing(put, relay, large, tmp_path, fault):
    relay.decide = lambda count: fault if count % 6 == 0 else None
    assert fitted(tmp_path / "run", put("faults", large[0]), "--threads", 1) == large[1]
    assert relay.ranges > 6


@pytest.mark.parametrize("fault", ["cut", 503])
def test_a_lasting_fault_ends_the_run_and_the_same_command_resumes(
    put, relay, large, tmp_path, monkeypatch, fault
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    url = put("lasting", large[0])
    relay.decide = lambda count: fault if count > 5 else None
    assert f"cannot read {url}" in fit(tmp_path / "run", url, code=1).stderr
    relay.decide = lambda _: None
    assert fitted(tmp_path / "run", url) == large[1]


def test_an_object_that_is_replaced_at_any_point_ends_the_run(put, relay, large, tmp_path):
    fit(tmp_path / "count", url := put("replaced", large[0]), "--threads", 1)
    for moment in (1, relay.ranges // 2, relay.ranges):
        put("replaced", large[0])
        relay.ranges = 0
        relay.decide = lambda count, at=moment: count == at and put("replaced", large[2])
        said = fit(tmp_path / "run", url, "--threads", 1, code=1).stderr
        assert url in said
        assert "the object was replaced" in said
        assert not (tmp_path / "run/model.safetensors").exists()


def meet(relay, counts):
    """Holds the requests for those ranges until all of them have come."""
    barrier = threading.Barrier(len(counts), timeout=DEADLINE_S / 2)
    relay.decide = lambda count: count in counts and barrier.wait() < 0
    return barrier


def test_objects_are_fetched_at_once_and_read_in_order(put, relay, trained):
    for at in range(20):
        put(f"several/{at:02}.csv", spell([ROWS[0], *ROWS[1 + 20 * at : 21 + 20 * at]]))
    barrier = meet(relay, range(2, 14))
    said = run("predict", trained, "s3://logs/several", "--threads", 1).stdout
    assert not barrier.broken
    assert said == run("predict", trained, trained.parent / "a.csv").stdout


def test_the_blocks_of_a_large_object_are_fetched_at_once(put, relay, trained):
    url = put("blocks.csv", LARGE["csv"](large_table(0)))
    barrier = meet(relay, (2, 3))
    run("eval", trained, url, "--threads", 1)
    assert not barrier.broken


def test_an_unused_column_is_not_fetched(put, relay, trained):
    content = LARGE["parquet"](large_table(0))
    run("eval", trained, put("wide.parquet", content))
    assert 0 < relay.sent < len(content) / 10


def test_a_rerun_with_kept_rows_fetches_nothing_until_an_object_changes(put, relay, tmp_path):
    words = [put("kept/a.csv", spell(ROWS)), "--cache", "on", "--fresh"]
    first, ranges = fitted(tmp_path / "run", *words), relay.ranges
    assert (fitted(tmp_path / "run", *words), relay.ranges) == (first, ranges)
    put("kept/a.csv", spell(ROWS[:300]))
    assert fitted(tmp_path / "run", *words) != first


@pytest.mark.parametrize("name", KEYS)
def test_wrong_credentials_are_named_as_the_cause(put, trained, monkeypatch, name):
    url = put("guarded/a.csv", spell(ROWS))
    monkeypatch.setenv(name, "not-the-right-one")
    for operand in (url, "s3://logs/guarded/*.csv"):
        said = run("eval", trained, operand, code=1).stderr
        assert "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" in said
        assert "not-the-right-one" not in said


def test_credentials_may_come_from_a_profile(put, trained, tmp_path, monkeypatch):
    url = put("profile.csv", spell(ROWS))
    lines = ["[team]", *(f"{name.lower()} = {value}" for name, value in KEYS.items())]
    save(tmp_path / ".aws/credentials", "\n".join(lines).encode())
    for name in KEYS:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    run("eval", trained, url, code=1)
    monkeypatch.setenv("AWS_PROFILE", "team")
    run("eval", trained, url)


@pytest.mark.parametrize("url", ["s3://logs/absent", "s3://absent/a.csv", "s3://logs/*.x", "s3://"])
def test_a_url_that_names_nothing_is_refused(put, trained, url):
    assert url in run("eval", trained, url, code=2).stderr


def test_nothing_is_written_to_s3(put, trained, tmp_path):
    data = put("input.csv", spell(ROWS))
    for words in (["predict", trained, data], ["train", data, "--label", "label"]):
        said = run(*words, "--out", "s3://logs/out.parquet", code=2, cwd=tmp_path).stderr
        assert "only reads from S3" in said
    assert list(tmp_path.iterdir()) == []


def test_a_prefix_is_followed_through_a_kill_and_an_outage(
    put, relay, start, tmp_path, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    files, out = numbered(4), tmp_path / "run"
    files = {f"day={at}/{name}": rows for at, (name, rows) in enumerate(files.items())}
    first, second, third, fourth = files
    flags = [*SMALL, "--ignore", "day"]
    words = follow_words("s3://logs/stream", out, *flags, "--wait-for-marker", "_SUCCESS")

    def write_day(name):
        put(f"stream/{name}", spell(files[name]))
        put(f"stream/{os.path.dirname(name)}/_SUCCESS", b"")

    process = start(*words)
    wait_for(process, lambda: "waiting for files" in process.log(), "the empty prefix")
    put("stream/day=1/cut.parquet", as_bytes(TABLE)[:-20])
    for name in (first, second):
        write_day(name)
    wait_for(process, lambda: set_aside(out), "the bad file")
    process.kill()
    process.wait()
    process = start(*words)
    wait_for(process, lambda: "waiting for files" in process.log(), "the rerun")
    relay.is_down = True
    write_day(third)
    wait_for(process, lambda: "trying again" in process.log(), "a retry")
    relay.is_down = False
    wait_for_files(process, out, 3)
    put("stream/day=0/late.csv", spell(ROWS))
    wait_for(process, lambda: len(set_aside(out)) == 2, "the late file")
    relay.asked.clear()
    write_day(fourth)
    wait_for_files(process, out, 4)
    listed = [
        sum(f"day%3D{day}%2F" in path and "list-type" in path for path in relay.asked)
        for day in (0, 3)
    ]
    assert listed[0] < listed[1], "old folders are seldom listed"
    stop(process)
    assert list(set_aside(out)) == ["day=0/late.csv", "day=1/cut.parquet"]
    assert cursor(out)["consumed"] == fourth
    assert model_bytes(out) == undisturbed(tmp_path, files, *flags)
