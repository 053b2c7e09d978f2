"""A model of 200,000 tensors beside one of 20,000: cost, memory and a restart."""

from collections.abc import Iterator
from functools import partial

from tools.bench import growth
from tools.bench.listing import Listing, Target
from tools.bench.results import Result
from tools.bench.session import Bench
from tools.rig.files import F32_SIZE, KIB, write_safetensors
from tools.rig.node import ORIGIN_NAME
from tools.rig.origin import QuickOrigin

TENSOR_SIZE = KIB
EXPERTS = 256


def run(bench: Bench) -> Iterator[Result]:
    origin = QuickOrigin(bench.rig)

    def prepare(count: int) -> growth.Case:
        file = origin.root / f"model-{count}.safetensors"
        names = [f"model.layers.{n // EXPERTS}.experts.{n % EXPERTS}.weight" for n in range(count)]
        start = write_safetensors(file, dict.fromkeys(names, (TENSOR_SIZE // F32_SIZE,)))
        route = f"/v1/tensors/{ORIGIN_NAME}/{file.name}?tensor="
        targets = [
            Target(route + name, file, start + number * TENSOR_SIZE, TENSOR_SIZE)
            for number, name in enumerate(names)
        ]
        listing = Listing(bench, targets)
        node = growth.start_node(bench, origin)
        listing.warm(node)
        load = partial(listing.read, node, bench.size(100_000, 200))
        return growth.Case(node, load, lambda draw: draw.choice(targets))

    yield from growth.compare(bench, origin, "tensors", bench.size(20_000, 50), prepare)
