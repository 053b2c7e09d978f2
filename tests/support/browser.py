"""Headless Chromium, driven over its DevTools pipe. It can reach nothing but 127.0.0.1."""

import base64
import itertools
import json
import os
import signal
import socket
import subprocess

from .process import need_tool
from .waiting import PATIENCE, wait_until

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--disable-breakpad",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-features=MediaRouter,OptimizationHints,NetworkTimeServiceQuerying",
    "--metrics-recording-only",
    "--no-first-run",
    "--no-pings",
    "--password-store=basic",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # Chromium has none for root.
]


class Browser:
    """One tab. events has all that DevTools has reported of it."""

    def __init__(self, folder):
        need_tool("chromium")
        folder.mkdir(parents=True)
        self.events, self._serial, self._session = [], itertools.count(1), {}
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE)
        self._received = b""
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4<&0 </dev/null', "sh", *FLAGS]
        with theirs, (folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [*command, f"--user-data-dir={folder}/profile", "about:blank"],
                env={"PATH": os.environ["PATH"], "HOME": str(folder)},
                stdin=theirs,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def start(self):
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1200, 900)
        return self

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()

    def _receive(self):
        while b"\0" not in self._received:
            piece = self._socket.recv(1 << 20)
            assert piece, "Chromium has ended"
            self._received += piece
        message, _, self._received = self._received.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        serial = next(self._serial)
        request = {"id": serial, "method": method, "params": params, **self._session}
        self._socket.sendall(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != serial:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def reported(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def open(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        wait_until(
            lambda: self.evaluate("document.readyState == 'complete' && location.href") == url,
            f"{url} to load",
        )

    def each(self, selector, expression="it.innerText"):
        """The expression for each element `it` that matches and can be seen."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            f".filter(it => it.checkVisibility()).map(it => {expression})"
        )

    def await_text(self, selector, text):
        wait_until(lambda: text in "\n".join(self.each(selector)), f"{text!r} in {selector}")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def prefer(self, scheme):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
