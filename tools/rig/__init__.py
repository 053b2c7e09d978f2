"""Servers and files on loopback for the benchmark and the demos. Standard library only."""
