"""Rows, and 50 clients loading one model, through three nodes beside one node."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tools.bench.objects import fetch
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.bench.tables import BATCH_ROWS, Table
from tools.rig.files import MIB, format_size, write_random
from tools.rig.node import Node, start_cluster
from tools.rig.origin import Origin

NODES = 3
CLIENTS = 50
ROW_SIZE = 512


@contextmanager
def cluster_and_node(bench: Bench, origin: Origin, ram: int) -> Iterator[list[list[Node]]]:
    """Every node is on the server's core, so a ratio shows what the cluster costs."""
    flags = ["--workers", "1", "--ram", str(ram)]
    cluster = start_cluster(bench.rig, origin, NODES, flags, core=bench.server_core)
    alone = Node(bench.rig, origin, flags, core=bench.server_core)
    yield [cluster, [alone]]
    for node in [*cluster, alone]:
        node.remove()


def compare_rows(bench: Bench, origin: Origin, table: Table, ram: int, batches: int) -> Result:
    def measure(nodes: Sequence[Node]) -> float:
        load = partial(table.read_nodes, nodes, batches)
        return bench.per_cpu_second([node.process for node in nodes], load)

    with cluster_and_node(bench, origin, ram) as groups:
        for nodes in groups:
            for node in nodes:
                table.warm(node)
        with origin.unused():
            ours, theirs = bench.interleave(
                *(partial(measure, nodes) for nodes in groups), rounds=3
            )
    sizes = f"table {format_size(table.row_count * ROW_SIZE)}, --ram {format_size(ram)}"
    work = f"{NODES} nodes, {BATCH_ROWS} rows of {ROW_SIZE} B, {sizes}"
    return Result(work, "warm", "rows/CPU-s", ours, "one node", theirs)


def compare_model_loads(bench: Bench, origin: Origin) -> Result:
    size = bench.size(128 * MIB, 8 * MIB)
    model = write_random(origin.root / "model.bin", size)

    def load(nodes: Sequence[Node], clients: int) -> float:
        urls = [node.url for node in nodes]
        fetched = fetch(bench, urls, [model] * clients, at_once=clients, core=bench.load_core)
        return fetched.size / 1e9

    def measure(nodes: Sequence[Node]) -> float:
        return bench.per_cpu_second([node.process for node in nodes], partial(load, nodes, CLIENTS))

    with cluster_and_node(bench, origin, 512 * MIB) as groups:
        for nodes in groups * 2:
            load(nodes, len(nodes))
            for node in nodes:
                node.settle()
        with origin.unused():
            ours, theirs = bench.interleave(
                *(partial(measure, nodes) for nodes in groups), rounds=3
            )
    work = f"{NODES} nodes, {CLIENTS} clients load a model of {format_size(size)}"
    return Result(work, "warm", "GB/CPU-s", ours, "one node", theirs)


def run(bench: Bench) -> Iterator[Result]:
    origin = Origin(bench.rig)
    table = Table(bench, origin, ROW_SIZE, bench.size(128 * MIB, 8 * MIB))
    # First every node can keep every row. Then none can, and rows must cross between them.
    yield compare_rows(bench, origin, table, 1024 * MIB, bench.size(20_000, 100))
    yield compare_rows(bench, origin, table, bench.size(64 * MIB, 16 * MIB), bench.size(3000, 100))
    yield compare_model_loads(bench, origin)
