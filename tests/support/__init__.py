"""What the end-to-end and interop tests share. The fixtures are in tests/conftest.py."""

from .certificates import Certificates
from .client import Client, Reply, fetch, in_parallel
from .cluster import Cluster
from .content import BLOCK, GIB, KIB, MIB, Generated, content, sha256, write_file
from .etcd import Etcd
from .nginx import Nginx
from .node import BINARY, BUILD, ROOT, SANITIZED, Node, nearshard
from .origin import Exchange, Origin
from .process import need_tool, reserve_port, unavailable
from .waiting import PATIENCE, Gate, wait_until

__all__ = [
    "BINARY",
    "BLOCK",
    "BUILD",
    "GIB",
    "KIB",
    "MIB",
    "PATIENCE",
    "ROOT",
    "SANITIZED",
    "Certificates",
    "Client",
    "Cluster",
    "Etcd",
    "Exchange",
    "Gate",
    "Generated",
    "Nginx",
    "Node",
    "Origin",
    "Reply",
    "content",
    "fetch",
    "in_parallel",
    "nearshard",
    "need_tool",
    "reserve_port",
    "sha256",
    "unavailable",
    "wait_until",
    "write_file",
]
