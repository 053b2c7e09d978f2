"""What the demos share: a slow origin with a model, and commands that are shown as they run."""

import shlex
import sys
import textwrap
import time
from collections.abc import Callable

from tools.rig.files import MIB, format_size, write_safetensors
from tools.rig.origin import FAR, Origin
from tools.rig.processes import Command, Rig, RigError, open_rig

WIDTH = 100
MODEL_SHAPES = {f"layers.{layer}.weight": (4096, 3072) for layer in range(4)}


def say(text: str) -> None:
    """A step of the story."""
    text = textwrap.fill(text, WIDTH)
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def report(text: str) -> None:
    """What came of a command."""
    print(textwrap.indent(text.rstrip(), "    "), flush=True)


def show(command: Command) -> None:
    lines = ["  $"]
    for word in (shlex.quote(str(word)) for word in command):
        if word.startswith("--") and len(lines[-1]) > WIDTH * 2 // 3:
            lines[-1] += " \\"
            lines.append("       ")
        lines[-1] += f" {word}"
    print("\n".join(lines), flush=True)


class Stage:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.origin = Origin(rig, FAR)
        self.model = self.origin.root / "model.safetensors"
        write_safetensors(self.model, MODEL_SHAPES)
        self.model_size = self.model.stat().st_size
        say(
            f"A generated model of {format_size(self.model_size)} is at {self.origin.url}, which "
            f"acts like a distant store: {FAR.delay_seconds * 1000:.0f} ms to the first byte, and "
            f"{FAR.bytes_per_second // MIB} MiB/s on each connection."
        )

    def run(self, *command: str) -> str:
        show(command)
        return self.rig.run(command)

    def checked_download(self, url: str, *flags: str) -> Command:
        """Shows and returns a command that fetches the model from under the URL and compares it."""
        curl = shlex.join(["curl", "-fsS", *flags, f"{url}/{self.model.name}"])
        pipeline = f"{curl} | cmp - {self.model.relative_to(self.rig.scratch)}"
        print(f"  $ {pipeline}", flush=True)
        return ["bash", "-o", "pipefail", "-c", pipeline]

    def download(self, url: str) -> float:
        """Returns the seconds taken."""
        sent, started = self.origin.sent_bytes(), time.monotonic()
        self.rig.run(self.checked_download(url))
        seconds = time.monotonic() - started
        report(
            f"{seconds:.2f} s, {self.model_size / MIB / seconds:,.0f} MiB/s, every byte right; "
            f"the origin sent {format_size(self.origin.sent_bytes() - sent)}"
        )
        return seconds


def perform(script: Callable[[Stage], None], farewell: str) -> None:
    try:
        with open_rig() as rig:
            script(Stage(rig))
    except (RigError, OSError) as error:
        sys.exit(f"\nThe demo failed: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    say("All servers are stopped and their files removed.")
    print(farewell)
