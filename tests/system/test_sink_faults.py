"""Sinks that are dead, frozen or refusing. The servers here are mocks that fail on purpose."""

import base64
import contextlib
import http.server
import json
import socket
import ssl
import subprocess
import threading
from collections import Counter

import pytest
from endless import Run
from harness import model_bytes, run, train
from runs import train_words
from watching import HTTP, OFTEN, page_url, report_state, samples_in, wait_for_state, warnings_in

FLAGS = ["--model", "fm", "--epochs", 3, *OFTEN]


class Bulk(http.server.BaseHTTPRequestHandler):
    """Answers as the server's `judge` says: a status for the request, or one for each document."""

    def answer(self, status, body):
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def read(self):
        self.server.logins.add(self.headers["Authorization"])
        return self.rfile.read(int(self.headers["Content-Length"]))

    def do_PUT(self):
        self.read()
        self.answer(200, {})

    def do_POST(self):
        ids = [json.loads(line)["create"]["_id"] for line in self.read().splitlines()[::2]]
        verdict = self.server.judge(ids)
        if isinstance(verdict, list):
            self.answer(200, {"items": [{"create": {"status": status}} for status in verdict]})
        elif verdict is not None:
            self.answer(verdict, {"error": {"type": "some_exception", "reason": "hunter2"}})

    def log_message(self, *anything):
        pass


@contextlib.contextmanager
def mock(judge, tls=None):
    with http.server.HTTPServer(("127.0.0.1", 0), Bulk) as server:
        server.judge, server.logins = judge, set()
        server.url = f"elasticsearch+http{'s' if tls else ''}://127.0.0.1:{server.server_port}/runs"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def accept(ids):
    return [201] * len(ids)


@contextlib.contextmanager
def broken_sink(kind, directory):
    """A port is bound throughout, so that it is nobody else's."""
    is_udp = kind == "dead statsd"
    with socket.socket(type=socket.SOCK_DGRAM if is_udp else socket.SOCK_STREAM) as holder:
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        if is_udp:
            holder.connect(holder.getsockname())  # What others send is refused now.
            yield f"statsd://{address}"
        elif kind == "unwritable tensorboard":
            (directory / "file").touch()
            yield f"tensorboard://{directory}/file/board"
        elif kind in ("dead elasticsearch", "frozen elasticsearch"):
            if kind.startswith("frozen"):
                holder.listen()
            yield f"elasticsearch+http://{address}/runs"
        else:
            with mock(lambda ids: int(kind.split()[-1])) as server:
                yield server.url


@pytest.fixture(scope="module")
def unwatched_model(clicks, tmp_path_factory):
    out = tmp_path_factory.mktemp("unwatched")
    train(clicks, out, *FLAGS)
    return model_bytes(out)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("dead statsd", "refused"),
        ("unwritable tensorboard", "cannot create the directory"),
        ("dead elasticsearch", "connect"),
        ("frozen elasticsearch", "does not answer"),
        ("elasticsearch that says 401", "MUSTER_ELASTICSEARCH_USER"),
        ("elasticsearch that says 503", "HTTP 503"),
        ("web server that says 200", "not that of Elasticsearch"),
    ],
)
def test_a_broken_sink_costs_one_warning_and_its_own_samples(
    clicks, tmp_path, unwatched_model, kind, cause
):
    out = tmp_path / "run"
    with broken_sink(kind, tmp_path) as url:
        done = run(*train_words(clicks, out, *FLAGS, "--metrics", url, "--json"))
    [warning] = warnings_in(done.stderr)
    assert url in warning
    assert cause in warning
    assert "hunter2" not in done.stderr
    assert model_bytes(out) == unwatched_model
    sinks = {it["sink"]: it for it in report_state(out)["sinks"]}
    assert sinks[url]["dropped"] == len(samples_in(out)) == sinks["metrics.jsonl"]["sent"]
    assert json.loads(done.stdout)["metrics_dropped"] == sinks[url]["dropped"]


def test_steps_go_on_while_a_frozen_sink_is_shown_as_such(clicks, tmp_path, start):
    endless = Run(clicks, tmp_path)
    with broken_sink("frozen elasticsearch", tmp_path) as url:
        process = start(*endless.words("--metrics", url, "--metrics-every", "1ms", *HTTP))
        wait_for_state(page_url(process), lambda it: it["sinks"][-1]["failing"], "the trouble")
        endless.wait_for_progress()
        endless.stop()
    assert len(warnings_in(process.log())) == 1
    endless.finish_and_check()


def test_only_documents_that_were_put_off_are_sent_again_and_none_is_stored_twice(clicks, tmp_path):
    tries, stored, requests = Counter(), set(), []

    def judge(ids):
        """Loses its first answer after storing everything, and then puts off every third."""
        requests.append(ids)
        statuses = []
        for name in ids:
            tries[name] += 1
            is_put_off = len(requests) > 1 and len(tries) % 3 == 0 and tries[name] == 1
            statuses.append(429 if is_put_off else 409 if name in stored else 201)
            stored.update([] if is_put_off else [name])
            limits[name] = limits.get(name, 1 + (is_put_off or len(requests) == 1))
        return statuses if len(requests) > 1 else None

    limits = {}
    endless_enough = ["--model", "fm", "--epochs", 1, "--metrics-every", "1h"]
    with mock(judge) as server:
        done = train(clicks, tmp_path, *endless_enough, "--metrics", server.url)
    assert "metrics_dropped" not in done
    assert len(stored) == len(samples_in(tmp_path))
    assert tries == limits
    assert sum(limits.values()) > len(limits) + len(requests[0])


@pytest.mark.parametrize(
    ("settings", "header"),
    [
        (
            {"USER": "me", "PASSWORD": "hunter2"},
            "Basic " + base64.b64encode(b"me:hunter2").decode(),
        ),
        ({"API_KEY": "hunter2\n"}, "ApiKey hunter2"),
    ],
)
def test_credentials_come_from_the_environment_and_go_only_to_a_trusted_server(
    clicks, tmp_path, monkeypatch, settings, header
):
    key, certificate, out = tmp_path / "key", tmp_path / "certificate", tmp_path / "run"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    words = ["openssl", *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    for name, value in settings.items():
        monkeypatch.setenv(f"MUSTER_ELASTICSEARCH_{name}", value)
    with mock(accept, tls) as server:
        words = train_words(clicks, out, "--max-steps", 1, "--fresh", "--metrics", server.url)
        assert "certificate" in warnings_in(run(*words).stderr)[0]
        assert not server.logins
        monkeypatch.setenv("MUSTER_ELASTICSEARCH_CA", str(certificate))
        assert not warnings_in(run(*words).stderr)
    assert server.logins == {header}
    assert "hunter2" not in (out / "report.html").read_text() + (out / "metrics.jsonl").read_text()
