"""Each module here is a workload: a docstring, and `run(bench: Bench) -> Iterator[Result]`."""
