"""Gives the benchmark a loopback interface of its own, with a chosen TCP congestion control.

BBR paces even loopback, by a timer that on a virtual machine can cost more than all else that a
server does. A private network namespace changes that for every contender, and for nothing else.
"""

import os
import shlex
import socket
import subprocess
import sys

from tools.rig.processes import HOST

DEFAULT = "cubic"  # Linux's own default.
HOSTS = "host"
INSIDE = "BENCH_IN_PRIVATE_NETWORK"
LONGEST_NAME = 16


def congestion_control() -> str:
    """What a connection on loopback really gets."""
    with (
        socket.create_server((HOST, 0)) as server,
        socket.create_connection(server.getsockname()),
        server.accept()[0] as link,
    ):
        name = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, LONGEST_NAME)
    return name.rstrip(b"\0").decode()


def enter_private_network(algorithm: str) -> str | None:
    """Runs this program again, inside, in place of this process. Returns the reason if it cannot.

    Returns None once inside, or if the host's network is wanted.
    """
    if algorithm == HOSTS or INSIDE in os.environ:
        return None
    # A route may name any algorithm, where a namespace's sysctl takes only those that are allowed.
    route = f"ip route replace local {HOST} dev lo table local congctl {shlex.quote(algorithm)}"
    script = f'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && {route} && exec "$@"'
    # Not as a make-believe root, in whose name nginx and memcached would try to change users.
    user = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    inside = ["unshare", "--net", *user, "sh", "-c", script, "sh"]
    try:
        trial = subprocess.run([*inside, "true"], capture_output=True, text=True)
    except OSError as error:
        return str(error)
    if trial.returncode != 0:
        return trial.stderr.strip()
    os.execvpe(inside[0], [*inside, sys.executable, *sys.orig_argv[1:]], os.environ | {INSIDE: "1"})
