"""Headless Chromium, driven through its DevTools pipe."""

import base64
import json
import os
import select
import subprocess

from harness import DEADLINE_S, wait_until


class Browser:
    def __init__(self, directory):
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
        flags += ["--no-proxy-server", "--hide-scrollbars", f"--user-data-dir={directory}"]
        # It reads commands from descriptor 3 and answers on 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "-", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.unread, self.calls, self.events, self.session = b"", 0, [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network", "Page"):
            self.call(f"{domain}.enable")
        self.resize(1280, 900)

    def close(self):
        self.session = {}
        self.call("Browser.close")
        self.process.communicate(timeout=DEADLINE_S)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], DEADLINE_S)[0], "Chromium hangs"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != self.calls:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def open(self, url):
        self.call("Page.navigate", url="about:blank")
        self.evaluate("0")
        self.events.clear()
        self.call("Page.navigate", url=url)
        is_loaded = "location.href != 'about:blank' && document.readyState == 'complete'"
        wait_until(lambda: self.evaluate(is_loaded), url)

    def each(self, selector, what="it.textContent"):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((it) => {what})")

    def text(self, selector):
        return "\n".join(self.each(selector))

    def rows(self, card):
        return self.each(f"#{card} tr", "[...it.cells].map((cell) => cell.textContent)")[1:]

    def figures(self, card):
        texts = self.each(f"#{card} :is(dt, dd)")  # In one reading, since the page may be live.
        return dict(zip(texts[::2], texts[1::2], strict=True))

    def cards(self):
        return set(self.each("section:not([hidden])", "it.id"))

    def wait_for_text(self, selector, words):
        wait_until(lambda: words in self.text(selector), f'"{words}" in {selector}')

    def heard(self, *methods):
        self.evaluate("0")
        return [event["params"] for event in self.events if event.get("method") in methods]

    def complaints(self):
        return self.heard("Runtime.exceptionThrown", "Log.entryAdded")

    def requests(self):
        urls = {event["request"]["url"] for event in self.heard("Network.requestWillBeSent")}
        return {url for url in urls if not url.startswith("data:")}

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
