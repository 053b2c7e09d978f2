"""What the end-to-end and interop tests share. The fixtures are in tests/conftest.py."""

from .certificates import Certificates
from .checks import assert_download, disk_usage, files_under, outcome
from .client import Client, Reply, bearer, fetch, in_parallel
from .cluster import Cluster
from .content import BLOCK, GIB, KIB, MIB, Generated, content, sha256, write_file
from .etcd import Etcd
from .nginx import Nginx
from .node import BINARY, BUILD, ROOT, SANITIZED, Node, nearshard
from .origin import Exchange, Origin
from .process import accepts_connections, need_namespaces, need_tool, reserve_port, unavailable
from .proxy import Proxy
from .waiting import PATIENCE, Gate, wait_until
from .workload import Load, Table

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
    "Load",
    "Nginx",
    "Node",
    "Origin",
    "Proxy",
    "Reply",
    "Table",
    "accepts_connections",
    "assert_download",
    "bearer",
    "content",
    "disk_usage",
    "fetch",
    "files_under",
    "in_parallel",
    "nearshard",
    "need_namespaces",
    "need_tool",
    "outcome",
    "reserve_port",
    "sha256",
    "unavailable",
    "wait_until",
    "write_file",
]
