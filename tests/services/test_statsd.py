"""statsd:// against a real daemon: collectd, whose plugin knows no tags."""

import pytest
from harness import train, wait_until
from watching import OFTEN, samples_in, select

CONFIG = """
Hostname "host"
BaseDir "{0}"
PIDFile "{0}/pid"
Interval 0.1
LoadPlugin logfile
LoadPlugin csv
LoadPlugin statsd
<Plugin logfile>
  File STDERR
</Plugin>
<Plugin csv>
  DataDir "{0}"
</Plugin>
<Plugin statsd>
  Host "127.0.0.1"
  Port "8125"
</Plugin>
"""


def test_the_daemon_arrives_at_the_totals_of_the_run(serve, clicks, tmp_path):
    (tmp_path / "config").write_text(CONFIG.format(tmp_path))
    logs = []
    serve(
        ["/usr/sbin/collectd", "-f", "-C", tmp_path / "config"],
        lambda log: logs.append(log) or "Listening on" in log.read_text(),
    )
    out, flags = tmp_path / "run", ["--epochs", 5, "--workers", 1, *OFTEN]
    done = train(clicks, out, *flags, "--metrics", "statsd://127.0.0.1?tags=none")
    assert "metrics_dropped" not in done

    def latest(name):
        files = sorted((tmp_path / "host/statsd").glob(f"{name}-????-??-??"))
        lines = files[-1].read_text().split("\n")[1:-1] if files else []
        return float(lines[-1].split(",")[1]) if lines else None

    samples = samples_in(out)
    slices = select(samples, "slice_seconds")
    wanted = {
        "derive-muster.rows": 5 * done["rows"],
        "derive-muster.step_seconds.count": done["steps"],
        f"derive-muster.slice_seconds.worker.{slices[0]['tags']['member']}.count": sum(
            it["count"] for it in slices
        ),
        "gauge-muster.step": done["steps"],
        "gauge-muster.auc.valid": select(samples, "auc", split="valid")[-1]["value"],
    }
    for name, value in wanted.items():
        near = pytest.approx(value, abs=1e-6)
        wait_until(lambda name=name, near=near: latest(name) == near, f"{name} to be {value}")
    assert "Unable to parse" not in logs[0].read_text()
