"""What all admin operations share: their routes, and calls between members."""

import shutil

from support import KIB, in_parallel, wait_until
from support.releases import await_state, operate


def test_parameters_in_a_path_are_decoded_once(start_cluster, origin):
    node = start_cluster(origin, 2)[0]
    assert node.admin("/v1/drain/%6e2").json()["node"] == "n2"
    assert "no node n%32;" in node.admin("/v1/drain/n%2532").json()["detail"]
    assert node.admin("/v1/drain/n2?node=n1").json()["node"] == "n2"
    for name, status in {"%": 400, "%ff": 400, "n1%00": 400, "": 404, "n1/more": 404}.items():
        assert node.admin(f"/v1/drain/{name}").status == status, name


def test_members_that_all_call_each_other_at_once_do_not_wait_for_each_other(start_cluster, origin):
    cluster = start_cluster(origin)
    calls = in_parallel(lambda node: node.admin("/v1/traffic"), cluster * 24)
    assert [call.result().json()["nodes"] for call in calls] == [3] * 72


def test_a_result_may_take_many_frames(start_cluster, origin):
    cluster = start_cluster(origin, 2)
    names = [f"{i:01900}" for i in range(80)]
    for name in names:
        origin.put(name, b"x")
    operate(cluster[0], "warm", *(f"m/{name}" for name in names), "--release", "v1")
    cluster[1].stop()
    shutil.rmtree(cluster[1].disk)
    sent = cluster[0].metric("sent_bytes_total")

    await_state(cluster[1].start(), "v1")

    wait_until(lambda: cluster[0].metric("sent_bytes_total") - sent > 300 * KIB)
