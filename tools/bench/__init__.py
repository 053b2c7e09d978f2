"""The benchmark. docs/performance.md gives its method, and says how to add a workload."""
