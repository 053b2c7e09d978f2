"""A real MinIO behind a node and behind the loader."""

import hashlib
import json
import shutil
from urllib.parse import quote

import pytest

from support import BLOCK, assert_download, content, fetch, nearshard
from support.loading import assert_same_tensors, import_package, sharded, tensor
from support.releases import await_state
from support.warming import warm


@pytest.fixture
def minio(filled_bucket):
    return filled_bucket.server


@pytest.fixture
def start(start_node, minio):
    def start(origin="s3://private", env=minio.credentials, **settings):
        return start_node(origin, env=env, **{"s3_endpoint": minio.url, **settings})

    return start


def test_every_key_of_a_private_bucket_is_warmed_and_served(
    filled_bucket, minio, start, quick_folder
):
    assert fetch(f"{minio}/private/odd/empty").status == 403
    node = start(disk=f"{quick_folder}/node:1GiB")
    warm(node, "m/", "--release", "all")
    requests = node.metric("origin_requests_total")
    with node.client() as client:
        for key, data in filled_bucket.objects.items():
            reply = client.get(f"/releases/all/{quote(key)}")
            assert (key, reply.status, reply.body) == (key, 200, data)
    assert node.metric("origin_requests_total") == requests
    digest = hashlib.md5(filled_bucket.objects["odd/large"]).hexdigest()
    assert node.head("/m/odd/large").headers["ETag"] == f'"{digest}"'


def test_virtual_hosts_prefixes_and_further_signed_headers(minio, start):
    node = start(
        "s3://private/odd",
        s3_endpoint=f"http://s3.localhost:{minio.port}",
        origin_s3_addressing="virtual",
        origin_header="X-Amz-Request-Payer: requester",
    )
    assert node.get("/m/a%2Bb.bin").body == b"a+b.bin"
    assert node.get("/m/absent").status == 404
    assert "<Key>large</Key>" in node.get("/m?list-type=2&prefix=la").text


def test_temporary_wrong_and_no_credentials(minio, start):
    client = minio.client()
    client.create_bucket(Bucket="public")
    client.put_object(Bucket="public", Key="file", Body=b"open")
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    rule["Resource"] = "arn:aws:s3:::public/*"
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    client.put_bucket_policy(Bucket="public", Policy=policy)
    issued = minio.client("sts").assume_role(
        RoleArn="arn:aws:iam::1:role/any", RoleSessionName="test"
    )
    keys = issued["Credentials"]
    env = {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
        "AWS_SESSION_TOKEN": keys["SessionToken"],
    }
    origins = {"m": "s3://private", "open": "s3://public", "typo": "s3://privat"}
    node = start(origins, env, origin_s3_anonymous="open=yes")
    assert node.get("/m/odd/100%25").body == b"100%"
    assert node.get("/open/file").body == b"open"
    assert "NoSuchBucket" in node.get("/typo/file").text

    wrong = minio.credentials | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    for env, cause in [(wrong, "SignatureDoesNotMatch"), ({}, "no AWS credentials were found")]:
        arguments = ("s3://private/odd/large", "--measure", "--s3-endpoint", minio)
        assert cause in nearshard("load", *arguments, env=env, status=1).stderr


def test_a_release_is_repaired_after_its_keys_were_overwritten_and_deleted(minio, start):
    client = minio.client()
    client.create_bucket(Bucket="kept")
    client.put_bucket_versioning(Bucket="kept", VersioningConfiguration={"Status": "Enabled"})
    files = {"weights": content(BLOCK + 1, 1), "config": b"first"}
    for name, data in files.items():
        client.put_object(Bucket="kept", Key=f"model/{name}", Body=data)
    node = start("s3://kept", ttl=0)
    warm(node, "m/model/", "--release", "first")
    client.put_object(Bucket="kept", Key="model/weights", Body=content(BLOCK + 1, 2))
    client.delete_object(Bucket="kept", Key="model/config")

    node.stop()
    shutil.rmtree(node.disk / "segments")
    node.start()
    for name, data in files.items():
        assert_download(node, f"/releases/first/{name}", data)
    await_state(node, "first")
    assert_download(node, "/m/model/weights", content(BLOCK + 1, 2))
    assert node.get("/m/model/config").status == 404


def test_the_loader_reads_a_bucket(filled_bucket, minio, tmp_path, monkeypatch):
    env = minio.credentials | {"AWS_ENDPOINT_URL": minio.url}
    nearshard("load", "s3://private/odd", "-o", tmp_path / "odd", env=env)
    found = {str(it.relative_to(tmp_path)): it for it in tmp_path.rglob("*") if it.is_file()}
    expected = {key: data for key, data in filled_bucket.objects.items() if key.startswith("odd/")}
    assert {name: it.read_bytes() for name, it in found.items()} == expected

    client = minio.client()
    client.create_bucket(Bucket="models")
    tensors = {name: tensor((4096, 256), name) for name in ("embedding", "head")}
    for name, data in sharded(tensors, 2).items():
        key = "a b%41/" + name.replace("model.safetensors", "unusual.safetensors")
        client.put_object(Bucket="models", Key=key, Body=data)
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    for name, value in minio.credentials.items():
        monkeypatch.setenv(name, value)
    loaded = import_package().load_file("s3://models/a b%41", s3_endpoint=minio.url)
    assert_same_tensors(loaded, tensors)
