"""Members from a real DNS server. As pods do, nodes share a port and differ in address."""

import socket

import pytest

from support import Certificates, reserve_port, unavailable, wait_until
from support.dns import NAME, Dns
from support.members import await_all_up, await_members, members, ring


class Service:
    def __init__(self, dns, cluster):
        self.dns, self.cluster, self.port = dns, cluster, reserve_port()

    def url(self, scheme="dns"):
        return f"{scheme}://127.0.0.1:{self.dns.port}/{NAME}:{self.port}"

    def start(self, address, **settings):
        settings = {"listen": f"{address}:{self.port}", "discover": self.url(), **settings}
        return self.cluster.add(**settings).start()

    def start_three(self, **settings):
        self.dns.publish("127.0.0.2", "127.0.0.3", "127.0.0.4")
        for number in 2, 3, 4:
            self.start(f"127.0.0.{number}", weight=number, **settings)
        return await_all_up(self.cluster)


@pytest.fixture
def dns(servers):
    server = Dns(servers.folder("dns"))
    servers.cleanup.callback(server.stop)
    return server.start()


@pytest.fixture
def service(dns, make_cluster, origin):
    return Service(dns, make_cluster(origin, 0, health_interval="100ms"))


def test_a_pod_that_returns_at_another_address_moves_nothing(service, dns):
    digest = service.start_three()
    n1, n2, n3 = service.cluster
    assert members(n1, "weight") == {"n1": 2, "n2": 3, "n3": 4}
    changes = n1.metric("cluster_changes_total")
    n3.kill()
    dns.publish("127.0.0.2", "127.0.0.3")
    await_members([n1, n2], "state", n1="member", n2="member", n3="vanished")
    assert ring(n1)["digest"] == digest

    dns.publish("127.0.0.2", "127.0.0.3", "127.0.0.9")
    n3.start(listen=f"127.0.0.9:{service.port}")
    await_members(service.cluster, "url", n1=n1.url, n2=n2.url, n3=n3.url)
    assert await_all_up(service.cluster) == digest
    assert n1.metric("cluster_changes_total") == changes


def test_a_newcomer_keeps_the_place_of_a_member_that_it_never_met(service, dns):
    service.start_three()
    n1, n2, n3 = service.cluster
    n3.kill()
    dns.publish("127.0.0.2", "127.0.0.3", "127.0.0.5")
    await_members([n1, n2], "state", n1="member", n2="member", n3="vanished")
    n4 = service.start("127.0.0.5")
    await_members([n1, n2, n4], "weight", n1=2, n2=3, n3=4, n4=100)
    assert ring(n4)["digest"] == ring(n1)["digest"]


def test_the_grace_period_ends_and_an_address_can_change_hands(service):
    service.start_three(grace_period="300ms")
    n1, n2, n3 = service.cluster
    n3.kill()
    service.start("127.0.0.4")
    await_members([n1, n2], "state", n1="member", n2="member", n3="gone", n4="member")
    await_members([n1, n2], "health", n1="up", n2="up", n3="down", n4="up")
    await_members([n1, n2], "problems", n1=[], n2=[], n3=[], n4=[])


@pytest.mark.parametrize("outage", ["stopped", "frozen", "empty"])
def test_last_known_members_outlast_an_outage_and_a_restart(service, dns, outage):
    timeout = "500ms" if outage == "frozen" else "1m"
    digest = service.start_three(grace_period=0, peer_timeout=timeout)
    n1, n2, n3 = service.cluster
    {"stopped": dns.stop, "frozen": dns.freeze, "empty": dns.publish}[outage]()
    n1.restart()
    wait_until(lambda: min(n.metric("cluster_discovery_errors_total") for n in (n1, n2)) >= 2)
    assert await_all_up(service.cluster) == digest
    assert n2.log.count("the last known members keep serving") == 1 + n2.log.count("works again")

    dns.stop()
    dns.publish("127.0.0.2", "127.0.0.3")
    dns.start()
    await_members([n1, n2], "state", n1="member", n2="member", n3="gone")
    await_members([n1], "health", n1="up", n2="up", n3="up")
    assert members(n3, "state")["n3"] == "member"


def test_a_node_with_two_addresses_is_one_member(service, dns):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        unavailable("this machine has no IPv6 on loopback")
    dns.publish("127.0.0.2", "::1")
    n1 = service.start("127.0.0.2")
    n2 = service.start("", listen=[f"[::1]:{service.port}", f"127.0.0.3:{service.port}"])
    await_all_up(service.cluster)
    dns.publish("127.0.0.2", "::1", "127.0.0.3")
    dns.await_lookups(6)
    assert members(n1, "url")["n2"] == f"http://[::1]:{service.port}"
    assert members(n2, "problems") == members(n1, "problems") == {"n1": [], "n2": []}


def test_an_answer_too_long_for_udp_arrives_whole(service, dns):
    unused = [f"127.0.1.{number}" for number in range(1, 61)]
    dns.publish("127.0.0.2", *unused)
    node = service.start("127.0.0.2")
    wait_until(lambda: all(f"DNS lists http://{a}:" in node.log for a in unused), "every address")
    assert list(members(node, "health")) == ["n1"]


def test_two_nodes_with_one_id_are_reported_everywhere(service, dns):
    dns.publish("127.0.0.2", "127.0.0.3", "127.0.0.4")
    service.start("127.0.0.2")
    for address in "127.0.0.3", "127.0.0.4":
        service.start(address, node_id="twin")
    await_members(service.cluster, "problems", n1=[], twin=["two running nodes have this id"])


def test_certificates_need_name_only_the_service(service, dns, tmp_path):
    right = Certificates(tmp_path / "right", f"DNS:{NAME}")
    wrong = Certificates(tmp_path / "wrong", "DNS:elsewhere.test")
    dns.publish("127.0.0.2", "127.0.0.3", "127.0.0.4")
    for number, certificates in (4, wrong), (2, right), (3, right):
        service.start(
            "",
            listen=f"127.0.0.1:{reserve_port()}",
            tls=certificates,
            tls_listen=f"127.0.0.{number}:{service.port}",
            discover=service.url("dns+https"),
            peer_ca_file=right.ca,
        )
    _, n2, n3 = service.cluster
    await_all_up([n2, n3])
    await_members([n2, n3], "url", n2=n2.tls_url, n3=n3.tls_url)
    wait_until(lambda: "certificate" in n2.log)
