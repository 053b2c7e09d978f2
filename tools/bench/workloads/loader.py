"""A 2 GiB model into memory, beside other loaders, aria2 and fio; and the loader's peak memory."""

import json
import math
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from tools.bench import fio
from tools.bench.objects import ARIA2
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.files import (
    F32_SIZE,
    GIB,
    MIB,
    backdate,
    drop_page_cache,
    format_size,
    touch_free_memory,
    write_safetensors,
)
from tools.rig.node import ORIGIN_NAME, Node
from tools.rig.origin import FAR, Origin
from tools.rig.processes import BUILD, REPOSITORY, RigError

SHARDS = 4
CONNECTIONS = 32
ALLOWANCE = 256 * MIB


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak: int = 0
    growth: int = 0  # Over the interpreter's own memory.


def shard_shapes(number: int, width: int) -> dict[str, Sequence[int]]:
    """Two layers of a transformer: large matrices with small vectors between them."""
    layer: dict[str, Sequence[int]] = {
        "norm1": [width],
        **dict.fromkeys(["q", "k", "v", "o"], (width, width)),
        "norm2": [width],
        **dict.fromkeys(["gate", "up"], (4 * width, width)),
        "down": [width, 4 * width],
    }
    return {f"layers.{2 * number + n}.{k}": shape for n in range(2) for k, shape in layer.items()}


class Model:
    """Sharded, in a folder that the origins serve."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self.bench, self.folder = bench, folder
        self.size = 0
        self.shards: list[Path] = []
        self._checksums: dict[str, str] = {}
        homes: dict[str, str] = {}
        for number in range(SHARDS):
            shard = folder / f"model-{number + 1:05}-of-{SHARDS:05}.safetensors"
            shapes = shard_shapes(number, bench.size(2048, 192))
            self._add_shard(shard, shapes)
            homes |= dict.fromkeys(shapes, shard.name)
        index = folder / "model.safetensors.index.json"
        index.write_text(json.dumps({"metadata": {}, "weight_map": homes}))
        backdate(index)

    def _add_shard(self, shard: Path, shapes: dict[str, Sequence[int]]) -> None:
        import xxhash

        start = write_safetensors(shard, shapes)
        self.shards.append(shard)
        with shard.open("rb") as file:
            file.seek(start)
            for name, shape in shapes.items():
                data = file.read(math.prod(shape) * F32_SIZE)
                self._checksums[name] = xxhash.xxh3_64_hexdigest(data)
                self.size += len(data)

    def load(self, loader: str, location: object = None, **options: object) -> Sample:
        """Fails unless every byte is right, and was resident when the clock stopped."""
        output = self.bench.rig.run(
            [
                *("env", f"NEARSHARD_LIBRARY={BUILD / 'libnearshard.so'}"),
                f"PYTHONPATH={REPOSITORY}:{REPOSITORY / 'tools/python'}",
                *(sys.executable, "-m", "tools.bench.loaders"),
                *(loader, str(location or self.folder), self.size, json.dumps(options)),
            ]
        )
        report = json.loads(output.splitlines()[-1])
        if report["checksums"] != self._checksums:
            raise RigError(f"{loader} loaded a wrong byte")
        if "memory_limit" not in options and report["resident"] < self.size:
            raise RigError(f"{loader} left part of the model out of memory")
        return Sample(report["seconds"], report["peak"], report["peak"] - report["before"])

    def rates(self, samples: Sequence[Sample]) -> list[float]:
        return [self.size / MIB / sample.seconds for sample in samples]

    def warm(self) -> None:
        self.bench.rig.run(["sh", "-c", 'cat "$@" >/dev/null', "sh", *self.shards])

    def chill(self) -> None:
        drop_page_cache(self.shards)

    def beside_best(
        self,
        ours: Callable[[], Sample],
        others: dict[str, Callable[[], Sample]],
    ) -> tuple[list[Sample], dict[str, list[float]]]:
        """Our samples, and the others' rates with the fastest first."""
        mine, theirs = self.bench.beside(ours, others, rounds=3)
        rates = [(name, self.rates(samples)) for name, samples in theirs.items()]
        return mine, dict(sorted(rates, key=lambda pair: -median(pair[1])))


def from_far_origin(model: Model, origin: Origin) -> Iterator[Result]:
    rig = model.bench.rig
    urls = [f"{origin.url}/model/{shard.name}" for shard in model.shards]

    def download_and_load(command: Sequence[str]) -> Sample:
        folder = rig.folder("downloaded")
        touch_free_memory(model.size * 5 // 4)
        started = time.perf_counter()
        rig.run([*command, str(folder), *urls])
        seconds = time.perf_counter() - started
        seconds += model.load("safetensors", folder, backend="pread").seconds
        shutil.rmtree(folder)
        return Sample(seconds)

    curl = ["curl", "-q", "--fail", "--silent", "--remote-name-all", "--output-dir"]
    each = CONNECTIONS // SHARDS
    aria2 = f"{ARIA2} -Z -j{SHARDS} -x{each} -s{each} -d"
    # The origin's pace alone sets this time, and it is long, so once is enough.
    single = [] if model.bench.alone else model.rates([download_and_load(curl)])
    ours, others = model.beside_best(
        partial(model.load, "nearshard", f"{origin.url}/model/", connections=CONNECTIONS),
        {"aria2": partial(download_and_load, aria2.split())},
    )
    row = partial(Result, f"Load {format_size(model.size)} from the far origin", "cold", "MiB/s")
    yield row(model.rates(ours), "one connection, then safetensors", single, at_least=14)
    yield row(model.rates(ours), f"aria2 x{CONNECTIONS}, then safetensors", others.get("aria2", []))
    yield peak_memory(model, "the far origin", ours)


def from_cold_disk(model: Model) -> Iterator[Result]:
    samples: list[Sample] = []

    def ours() -> float:
        model.chill()
        samples.append(model.load("nearshard"))
        return model.rates(samples)[-1]

    mine, theirs = model.bench.beside(ours, fio.sequential(model.bench, model.shards))
    work = f"Load {format_size(model.size)} from disk"
    yield Result.beside_best(work, "cold", "MiB/s", mine, theirs, 0.9)
    yield peak_memory(model, "disk", samples)


def from_warm_files(model: Model) -> Iterator[Result]:
    model.warm()
    mapped = "safetensors mapped"
    ours, others = model.beside_best(
        partial(model.load, "nearshard"),
        {
            "safetensors": partial(model.load, "safetensors", backend="mmap"),
            "safetensors pread": partial(model.load, "safetensors", backend="pread"),
            "runai-model-streamer": partial(model.load, "runai-model-streamer"),
            "fastsafetensors": partial(model.load, "fastsafetensors"),
            mapped: partial(model.load, mapped),
        },
    )
    row = partial(Result, f"Load {format_size(model.size)} from files", "warm", "MiB/s")
    for name, rates in others.items():
        # Mapping copies nothing: the pages stay the page cache's, and follow changes to the file.
        yield row(model.rates(ours), name, rates, at_least=None if name == mapped else 1)

    limit = model.bench.size(256 * MIB, 4 * MIB)
    streamed = model.load("nearshard streaming", memory_limit=limit)
    work = f"Memory growth while streaming {format_size(model.size)}"
    yield Result(work, "warm", "MiB", [streamed.growth / MIB], "limit", [limit / MIB], at_most=1)


def from_warm_node(model: Model) -> Iterator[Result]:
    origin = Origin(model.bench.rig)
    node = Node(model.bench.rig, origin, ["--ram", model.bench.size(4 * GIB, 128 * MIB)])
    load = partial(model.load, "nearshard", f"{node.url}/model/")
    for _ in range(2):
        load()
        node.settle()
    bucket = {"bucket_url": f"s3://{ORIGIN_NAME}/model", "endpoint": node.address}
    name = "runai-model-streamer"  # The other two read only files.
    with origin.unused():
        ours, others = model.beside_best(load, {name: partial(model.load, name, None, **bucket)})
    node.remove()
    work = f"Load {format_size(model.size)} from a node"
    yield Result(work, "warm", "MiB/s", model.rates(ours), name, others.get(name, []), 1.3)


def peak_memory(model: Model, source: str, samples: Sequence[Sample]) -> Result:
    work = f"Peak memory loading from {source}"
    peaks = [max(sample.peak for sample in samples) / MIB]
    limit = f"the model + {format_size(ALLOWANCE)}"
    return Result(work, "cold", "MiB", peaks, limit, [(model.size + ALLOWANCE) / MIB], at_most=1)


def run(bench: Bench) -> Iterator[Result]:
    far = Origin(bench.rig, FAR)
    model = Model(bench, far.root / "model")
    yield from from_warm_files(model)
    yield from from_far_origin(model, far)
    yield from from_warm_node(model)
    yield from from_cold_disk(model)
