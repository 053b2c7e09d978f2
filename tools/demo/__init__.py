"""`make demo` and `make demo-cluster`."""
