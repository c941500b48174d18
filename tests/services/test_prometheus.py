"""/metrics against promtool and a real Prometheus."""

import json
import subprocess
import urllib.parse

from endless import Run
from harness import wait_until
from parties import Pair, overlapping
from watching import HTTP, OFTEN, SYNTAX, fetch, page_url, select, wait_for_state

SERVER = "127.0.0.1:9090"


def check(installed, url):
    words = [installed / "prometheus/usr/bin/promtool", "check", "metrics"]
    done = subprocess.run(words, input=fetch(url + "metrics"), capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def query(text):
    answer = fetch(f"http://{SERVER}/api/v1/query?" + urllib.parse.urlencode({"query": text}))
    return json.loads(answer)["data"]["result"]


def test_prometheus_scrapes_a_cluster_and_tells_its_members_apart(
    installed, serve, start, clicks, tmp_path
):
    endless = Run(clicks, tmp_path)
    url = page_url(start(*endless.words("--workers", 2, "--servers", 1, *HTTP, *OFTEN)))
    target = {"job_name": "muster", "static_configs": [{"targets": [url.split("/")[2]]}]}
    config = {"global": {"scrape_interval": "200ms"}, "scrape_configs": [target]}
    (tmp_path / "config.yml").write_text(json.dumps(config))
    serve(
        [
            installed / "prometheus/usr/bin/prometheus",
            f"--config.file={tmp_path / 'config.yml'}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
            f"--web.listen-address={SERVER}",
        ],
        lambda log: fetch(f"http://{SERVER}/-/ready"),
    )
    wait_until(lambda: query("rate(muster_rows_total[1m]) > 0"), "a rate of rows")
    busy = 'muster_slice_seconds_count{role="worker"} > 0'
    wait_until(lambda: len(query(busy)) == 2, "both workers' slices")
    assert {it["metric"]["member"] for it in query(busy)} == endless.members("worker").keys()
    assert query('muster_members{role="server"}')[0]["value"][1] == "1"
    assert query('0 < muster_step_seconds{quantile="0.99"} < 60')
    assert query('0 < muster_logloss{split="train"} < 1')
    check(installed, url)
    endless.stop()


def test_promtool_accepts_a_join_whose_labels_hold_its_syntax(installed, start, tmp_path):
    with Pair(tmp_path, start) as pair:
        pair.write(*overlapping(10))
        url = page_url(
            pair.start("leader", "--metrics", f"tensorboard://{tmp_path / SYNTAX}", *HTTP)
        )
        wait_for_state(url, lambda it: select(it["series"], "bridge_up"), "the link's figures")
        assert '/a\\"b\\\\c{d}=e|f:g#h.é"} 0' in fetch(url + "metrics")
        check(installed, url)
