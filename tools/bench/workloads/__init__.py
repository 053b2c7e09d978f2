"""Each module here is a workload: a docstring, and `run(bench: Bench) -> Iterator[Result]`."""

# In the order of the table, with about the seconds that each takes on two idle cores.
SECONDS = {
    "small": 70,
    "rows": 90,
    "disk-rows": 45,
    "bulk": 70,
    "disk-bulk": 50,
    "cold": 180,
    "loader": 180,
    "growth-objects": 240,
    "growth-rows": 90,
    "growth-connections": 30,
    "growth-tensors": 25,
    "growth-workers": 35,
    "rows-far": 45,
    "rows-beside-bulk": 50,
    "hit-ratio": 20,
    "kernels": 5,
    "memory": 40,
    "cluster": 60,
    "placement": 10,
}
