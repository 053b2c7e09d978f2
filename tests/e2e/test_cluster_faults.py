"""Owners that die, freeze, lag, lie or are cut off. Clients of the other nodes must not notice.

Placement is fixed: the first blocks of m/weights go to n2, n3 and n1, so a small model will do.
"""

import re
import time

import pytest

from support import (
    BLOCK,
    KIB,
    MIB,
    Gate,
    Generated,
    Load,
    Proxy,
    Table,
    assert_download,
    content,
    disk_usage,
    files_under,
    in_parallel,
    wait_until,
    write_file,
)
from support.network import Network, has_private_network, rerun_with_private_network
from support.placement import owners

# Too little RAM for the model, so that every download needs the owners.
STRAINED = {"ram": "16MiB", "peer_timeout": "1s", "ttl": "1s"}


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_losing_a_node_under_load_fails_no_request(origin, start_cluster, fault):
    cluster = start_cluster(origin, **STRAINED)
    data, table = origin.put("weights", content(7 * BLOCK)), Table(origin, blocks=4)
    victim = cluster[2]

    with Load(cluster[:2], "/m/weights", data, table) as load:
        load.await_rounds(1)
        wait_until(lambda: victim.metric("sent_bytes_total") > BLOCK, "the victim to take part")
        getattr(victim, fault)()
        load.await_rounds(2)
        victim.start() if fault == "kill" else victim.thaw()
        cluster.await_health()
        load.await_rounds(1)


def test_reads_that_wait_for_an_owner_leave_room_to_go_on_without_it(origin, start_cluster):
    cluster = start_cluster(origin, 2, ram="16MiB", peer_timeout="2s", health_interval="1m")
    data = origin.put("weights", Generated(64 * BLOCK))
    assert cluster[0].head("/m/weights").status == 200
    members = [{"id": name, "weight": 1, "zone": None} for name in cluster.peers()]
    theirs = [n for n in range(1, 64) if owners(members, 1, "m/weights", n)[0] == "n2"][:12]
    starts = [block * BLOCK + part * MIB for block in theirs for part in range(4)]
    spans = [(start, start + 900 * KIB) for start in starts]  # More than RAM and its overdraft.

    cluster[1].freeze()
    replies = in_parallel(lambda span: cluster[0].get("/m/weights", span=span), spans)

    for (start, stop), reply in zip(spans, replies, strict=True):
        assert reply.result().body == data[start:stop]
    cluster[1].thaw()


def test_a_partition_under_load_fails_no_request(
    request, tmp_path, servers, start_origin, make_cluster, secret_file
):
    if not has_private_network():
        rerun_with_private_network(request, tmp_path)
        return
    network = Network(3)
    servers.cleanup.callback(network.close)
    origin = start_origin(host=network.address)
    cluster = make_cluster(origin, admin_token_file=secret_file, **STRAINED)
    for node, host in zip(cluster, network.hosts, strict=True):
        node.wrapper = host.wrapper
        node.settings |= {"listen": f"{host.address}:8470", "admin_listen": f"{host.address}:8471"}
    cluster.start()
    data, table = origin.put("weights", content(7 * BLOCK)), Table(origin, blocks=4)

    with Load(cluster, "/m/weights", data, table) as load:
        load.await_rounds(1)
        network.isolate(network.hosts[2])
        wait_until(
            lambda: [n.metric("cluster_members", state="down") for n in cluster] == [1, 1, 2]
        )
        load.await_rounds(2)
        network.rejoin(network.hosts[2])
        cluster.await_health()
        load.await_rounds(1)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_owners_lost_in_mid_reply_are_passed_over(origin, start_cluster, fault):
    patience = "3s" if fault == "freeze" else "20s"
    cluster = start_cluster(origin, peer_timeout=patience, hedge_percent=0)
    data = origin.put("weights", content(3 * BLOCK))
    gate = origin.hold(after=MIB)

    [download] = in_parallel(cluster[0].get, ["/m/weights"])
    wait_until(lambda: all(node.metric("origin_bytes_total") >= MIB for node in cluster[1:]))
    for node in cluster[1:]:
        getattr(node, fault)()
    gate.open()

    assert download.result().body == data
    assert cluster[0].metric("peer_failovers_total") > 0


def test_a_stand_in_fetches_a_dead_owners_blocks_once_for_all(origin, start_cluster):
    cluster = start_cluster(origin, peer_timeout="30s")
    data = origin.put("weights", content(3 * BLOCK))
    cluster[2].kill()

    for done in in_parallel(
        lambda node: assert_download(node, "/m/weights", data), cluster[:2] * 2
    ):
        done.result()

    assert origin.body_bytes <= 1.05 * len(data)


def test_a_returning_node_serves_from_its_disk(origin, start_cluster):
    cluster = start_cluster(origin, ttl="1h")
    data = origin.put("weights", content(3 * BLOCK))
    assert_download(cluster[2], "/m/weights", data)
    cluster.settle()
    cluster[2].kill()
    wait_until(lambda: cluster[0].metric("cluster_members", state="down") == 1)
    origin.reset_counts()

    cluster.start()
    assert_download(cluster[0], "/m/weights", data)

    assert origin.body_bytes == 0
    assert cluster[2].metric("read_bytes_total", tier="disk") >= BLOCK


def test_a_slow_origin_does_not_get_its_owners_taken_for_dead(origin, start_cluster):
    cluster = start_cluster(origin, peer_timeout="2500ms", table_fill_percent=0)
    data, table = origin.put("weights", content(3 * BLOCK)), Table(origin)
    small = [origin.put(str(n), content(100, n)) for n in range(6)]
    asker = cluster[0]
    asker.head("/m/weights")
    table.assert_rows(asker, [0])
    gate = origin.hold()

    reads = in_parallel(lambda n: assert_download(asker, f"/m/{n}", small[n]), range(6))
    reads += in_parallel(lambda _: assert_download(asker, "/m/weights", data), [None])
    reads += in_parallel(lambda _: table.assert_rows(asker, table.sample(10, 1)), [None])
    gate.await_arrivals(9)
    time.sleep(5.2)  # The origin's slowness itself: over twice the peers' timeout.
    gate.open()

    for read in reads:
        read.result()
    assert cluster.metric("peer_failovers_total") == 0
    assert sum(r.sent for r in origin.requests if r.name == "weights") <= 1.05 * len(data)


def test_an_origins_failure_is_not_blamed_on_the_owner(origin, start_cluster):
    cluster = start_cluster(origin, origin_retries=0, peer_timeout="30s", health_interval="1s")
    origin.hook = lambda exchange: exchange.respond(500)

    for number in range(6):
        assert cluster[0].get(f"/m/{number}").status == 502
        assert cluster[0].metric("cluster_members", state="down") == 0


@pytest.fixture
def proxied(origin, make_cluster, servers):
    """Starts three nodes of which n1 owns next to nothing, and reaches n2 through a proxy."""

    def start(**settings):
        cluster = make_cluster(origin, ttl="1h", **settings)
        proxy = Proxy(cluster[1].port)
        servers.cleanup.callback(proxy.close)
        cluster[0].settings |= {"weight": 1, "peer": cluster.peers() | {"n2": proxy.url}}
        return cluster.start(), proxy

    return start


def hold_bulk(proxy, servers):
    gate = Gate()
    servers.cleanup.callback(gate.open)
    proxy.on_bulk = lambda piece: gate.wait() or piece
    return gate


def test_a_slow_owner_is_hedged(origin, proxied, servers):
    cluster, proxy = proxied(replicas=2, hedge_percent=100, peer_timeout="10m")
    data = origin.put("weights", content(3 * BLOCK))
    assert_download(cluster[2], "/m/weights", data)
    wait_until(lambda: sum(disk_usage(node.disk) for node in cluster) >= 2 * len(data))
    cluster.settle()
    origin.reset_counts()
    hold_bulk(proxy, servers)

    assert_download(cluster[0], "/m/weights", data)

    wait_until(lambda: b"/v1/peer/read" in b"".join(proxy.asked), "a read at the slow owner")
    assert cluster[0].metric("peer_hedges_total") > 0
    assert origin.body_bytes == 0


def test_an_owner_that_passes_health_checks_but_sends_no_data_is_passed_over(
    origin, proxied, servers
):
    cluster, proxy = proxied(hedge_percent=0, peer_timeout="2s")
    data = origin.put("weights", content(3 * BLOCK))
    gate = hold_bulk(proxy, servers)

    assert_download(cluster[0], "/m/weights", data)

    assert gate.arrivals > 0
    assert cluster[0].metric("peer_hedges_total") == 0


def flip(piece, data):
    """A bit of the object: in a frame's head it would fail the proof, and not the checksum."""
    at = next(n for n in range(len(piece) // 2, len(piece), 64) if piece[n : n + 16] in data)
    return piece[:at] + bytes([piece[at] ^ 1]) + piece[at + 1 :]


def swap_halves(piece, _):
    return piece[: -8 * KIB] + piece[-4 * KIB :] + piece[-8 * KIB : -4 * KIB]


@pytest.mark.parametrize("read", ["bulk", "rows"])
@pytest.mark.parametrize(
    "damage", [flip, swap_halves, lambda *_: None], ids=["flip", "swap", "cut"]
)
def test_bytes_damaged_between_peers_never_reach_a_client(origin, proxied, damage, read):
    cluster, proxy = proxied(table_fill_percent=0, hedge_percent=0)
    table, asker = Table(origin, blocks=3), cluster[0]
    assert_download(cluster[2], table.path, table.data)
    table.assert_rows(asker, [0])
    proxy.on_bulk = lambda piece: damage(piece, table.data)

    for _ in ("from the owners", "from what the asker kept"):
        if read == "bulk":
            assert_download(asker, table.path, table.data)
        else:
            table.assert_rows(asker, table.sample(1000, seed=1))

    assert asker.metric("peer_failovers_total") > 0
    if damage is flip:
        assert asker.metric("checksum_failures_total", source="peer") > 0


def test_damage_on_an_owners_disk_is_not_passed_on(origin, start_cluster):
    cluster = start_cluster(origin, ttl="1h")
    data = origin.put("weights", content(3 * BLOCK))
    assert_download(cluster[1], "/m/weights", data)
    cluster[1].stop()
    for path in files_under(cluster[1].disk / "segments"):
        path.write_bytes(path.read_bytes().replace(b"\x01\x02", b"\x02\x01"))
    cluster.start()

    assert_download(cluster[0], "/m/weights", data)

    assert cluster[1].metric("checksum_failures_total", source="disk") > 0


def test_peer_reads_prove_the_secret_without_sending_it(origin, proxied, secret_file):
    cluster, proxy = proxied()
    assert_download(cluster[0], "/m/weights", origin.put("weights", content(3 * BLOCK)))
    pieces = [piece for piece in proxy.asked if re.match(rb"(GET|POST) /v1/peer/(?!health)", piece)]

    assert secret_file.read_bytes().strip() not in b"".join(proxy.asked)
    assert pieces
    for piece in pieces:
        method, target = piece.decode("latin-1").split()[:2]
        unsigned = cluster[1].request(method, target, body=piece.partition(b"\r\n\r\n")[2] or None)
        assert unsigned.status in (401, 403)


def test_a_node_with_another_secret_gets_and_gives_nothing(origin, make_cluster, tmp_path):
    cluster = make_cluster(origin, 2)
    other = write_file(tmp_path / "other-secret", b"77" * 32)
    cluster[0].start(peer=cluster.peers())
    cluster[1].start(peer=cluster.peers(), cluster_secret_file=other)
    data = origin.put("weights", content(3 * BLOCK))

    for node in cluster:
        assert_download(node, "/m/weights", data)

    assert cluster.metric("peer_bytes_total") == 0
    wait_until(lambda: cluster.metric("peer_refusals_total") > 0)


@pytest.mark.parametrize("trusted", [True, False], ids=["trusted", "unknown authority"])
def test_peers_over_tls(origin, make_cluster, certificates, trusted):
    cluster = make_cluster(
        origin, tls=certificates, peer_ca_file=certificates.ca if trusted else None
    )
    for node in cluster:
        node.start(peer=cluster.peers())
    if trusted:
        cluster.await_health()
    table = Table(origin, blocks=2)

    table.assert_rows(cluster[0], table.sample(100, seed=1))
    assert_download(cluster[0], table.path, table.data)

    assert (cluster.metric("peer_bytes_total") > 0) == trusted


def test_origins_that_differ_under_one_name_are_reported_and_never_mixed(
    start_origin, make_cluster
):
    usual, odd, common = start_origin(), start_origin(), start_origin()
    cluster = make_cluster({"m": usual, "common": common})
    cluster[2].settings["origin"] = {"m": odd, "common": common}
    cluster.start()
    tables = [Table(usual, blocks=7)] * 2 + [Table(odd, blocks=7, seed="odd")]
    odd.objects["table.npy"].etag = usual.objects["table.npy"].etag
    odd.objects["table.npy"].modified = usual.objects["table.npy"].modified
    shared = common.put("a", content(3 * BLOCK))

    for node, table in zip(cluster, tables, strict=True):
        table.assert_rows(node, table.sample(100, seed=1))
        assert_download(node, table.path, table.data)
        assert_download(node, "/common/a", shared)

    assert [node.metric("cluster_origin_conflicts") for node in cluster] == [1, 1, 2]
    assert common.body_bytes <= 1.05 * len(shared)
