"""One node: cold and warm downloads, then cold and warm row look-ups."""

import random
from pathlib import Path

from tools.demo.stage import Stage, perform, report, say, show
from tools.rig.files import F32_SIZE, write_safetensors
from tools.rig.node import ORIGIN_NAME, Node
from tools.rig.processes import RigError

TABLE_ROWS = 250_000
TABLE_COLUMNS = 32
ROW_SIZE = TABLE_COLUMNS * F32_SIZE

FAREWELL = """To serve a folder or a web server of your own:
  $ build/nearshard serve --origin models=./models
`make demo-cluster` shows three nodes, and what happens when one dies."""


def show_downloads(stage: Stage, node: Node) -> None:
    say("Download the model straight from the origin.")
    direct = stage.download(stage.origin.url)
    say("Now through the node, cold. It fetches many ranges at once.")
    cold = stage.download(node.url)
    say("Again, warm.")
    warm = stage.download(node.url)
    report(f"Against the direct download: {direct / cold:.1f}x cold, {direct / warm:.1f}x warm.")


def look_up(stage: Stage, node: Node, table: Path, offset: int, ids: list[int]) -> None:
    url = f"{node.address}/v1/rows/{ORIGIN_NAME}/{table.name}?ids={','.join(map(str, ids))}"
    seconds = float(stage.run("curl", "-fsS", "-o", "rows", "-w", "%{time_total}", url))
    data = table.read_bytes()
    expected = b"".join(data[offset + row * ROW_SIZE :][:ROW_SIZE] for row in ids)
    if (stage.rig.scratch / "rows").read_bytes() != expected:
        raise RigError("the rows differ from those in the origin's file")
    report(f"{seconds * 1000:.1f} ms, {len(ids)} rows, every byte right")


def show_rows(stage: Stage, node: Node) -> None:
    table = stage.origin.root / "table.safetensors"
    offset = write_safetensors(table, {"embeddings": (TABLE_ROWS, TABLE_COLUMNS)})
    ids = random.Random(1).sample(range(TABLE_ROWS), 4)
    say("The origin also has an embedding table. Look up rows in it, cold, with no import step.")
    look_up(stage, node, table, offset, ids)
    say("Again, warm.")
    look_up(stage, node, table, offset, ids)
    say("The node also knows which tensors a file holds.")
    report(stage.run("nearshard", "inspect", f"{node.url}/{stage.model.name}"))


def script(stage: Stage) -> None:
    say("Start a node in front of it.")
    node = Node(stage.rig, stage.origin, ["--ram", "512MiB"], disk_size="1GiB")
    show(node.process.command)
    show_downloads(stage, node)
    show_rows(stage, node)


if __name__ == "__main__":
    perform(script, FAREWELL)
