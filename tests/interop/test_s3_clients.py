"""Unmodified S3 clients and aria2, each with its recipe from docs/clients.md."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import boto3
import numpy as np
import pytest
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError
from safetensors.numpy import load, load_file, save

from support import MIB, PATIENCE, content, fetch, files_under, write_file
from support.loading import assert_same_tensors, tensor, write_files
from support.node import environment
from support.recipes import recipes
from support.releases import operate
from support.s3_front import KEY_ID, SECRET

WEIGHTS = "model.safetensors"


@pytest.fixture(scope="module")
def files():
    tensors = {"large": tensor((5000, 1024), 1, np.int32), "small": tensor((3,), 2, np.int32)}
    awkward = ("a b+c%20d&e=f?g#h.txt", "é/模型 <1>.json", "deep/er/'quoted'~*.bin")
    return {WEIGHTS: save(tensors), "empty": b""} | {name: content(99, name) for name in awkward}


class Desk:
    """A user's shell, with the recipes' variables and a new folder for each command."""

    def __init__(self, node, folder):
        self.node, self.folder = node, folder
        self.env = environment() | {
            "PATH": f"{Path(sys.prefix, 'programs/bin')}:{os.environ['PATH']}",
            "HOME": str(folder),
            "AWS_ENDPOINT_URL": node.url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0",
            "RCLONE_CONFIG": str(folder / "rclone.conf"),
        }
        write_file(folder / "rclone.conf", recipes("rclone", "ini", node)[0].encode())

    def run(self, *command, fails=False):
        self.cwd = self.folder / str(len(list(self.folder.iterdir())))
        self.cwd.mkdir()
        done = subprocess.run(
            command,
            cwd=self.cwd,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
            check=False,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done.stdout + done.stderr

    def follow(self, heading, language="sh", place="models/gpt2"):
        recipe = recipes(heading, language, self.node)[0].replace("models/gpt2", place)
        return self.run("bash" if language == "sh" else sys.executable, "-c", recipe)

    def copied(self):
        folder = self.cwd / "gpt2"
        return {str(path.relative_to(folder)): path.read_bytes() for path in files_under(folder)}


def client(node, secret=SECRET, signature_version="s3v4"):
    return boto3.client(
        "s3",
        endpoint_url=node.url,
        region_name="us-east-1",
        aws_access_key_id=KEY_ID,
        aws_secret_access_key=secret,
        config=Config(proxies={}, signature_version=signature_version),
    )


def listed(s3, operation, bucket, **options):
    pages = s3.get_paginator(operation).paginate(Bucket=bucket, **options)
    return {entry["Key"]: entry for page in pages for entry in page.get("Contents", [])}


@pytest.fixture
def key_file(tmp_path):
    return write_file(tmp_path / "keys", f"{KEY_ID}:{SECRET}".encode())


@pytest.fixture
def desk(start_node, files, key_file, tmp_path):
    """Its node has the files as the protected models/gpt2, and as the open public/gpt2."""
    write_files(tmp_path / "models/gpt2", files)
    write_file(tmp_path / "models/gpt2/empty", b"", age=-86400)
    origins = {"models": tmp_path / "models", "public": tmp_path / "models"}
    node = start_node(
        origins, ram="128MiB", ttl="1h", origin_client_s3_key_file={"models": key_file}
    )
    return Desk(node, tmp_path / "desk")


def origin_bytes(node):
    node.settle()
    return node.metric("origin_bytes_total")


def make_alias(node):
    operate(node, "warm", "models/gpt2/", "--release", "v1")
    operate(node, "alias", "prod", "v1")
    return "releases/prod"


def test_boto3(desk, files):
    node, s3 = desk.node, client(desk.node)
    assert f"gpt2/{WEIGHTS}" in desk.follow("boto3", "python")
    assert (desk.cwd / WEIGHTS).read_bytes() == files[WEIGHTS]
    assert origin_bytes(node) == len(files[WEIGHTS])

    assert [b["Name"] for b in s3.list_buckets()["Buckets"]] == ["models", "public", "releases"]
    assert s3.head_bucket(Bucket="models")["BucketRegion"] == "us-east-1"
    assert s3.get_bucket_location(Bucket="models")["LocationConstraint"] is None
    make_alias(node)
    for bucket, prefix in (("models", "gpt2/"), ("releases", "prod/")):
        for operation in ("list_objects", "list_objects_v2"):
            found = listed(s3, operation, bucket, Prefix=prefix, PaginationConfig={"PageSize": 2})
            assert list(found) == sorted(prefix + name for name in files)
        for key, entry in found.items():
            reply = s3.get_object(Bucket=bucket, Key=key, IfMatch=entry["ETag"])
            assert reply["Body"].read() == files[key.removeprefix(prefix)]
            assert reply["LastModified"] == entry["LastModified"]
            link = s3.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})
            assert fetch(link).body == files[key.removeprefix(prefix)]
    assert origin_bytes(node) == sum(map(len, files.values()))

    anonymous = client(node, signature_version=UNSIGNED)
    assert len(listed(anonymous, "list_objects_v2", "public")) == len(files)
    large = io.BytesIO(content(20 * MIB))
    for attempt, code in (
        (lambda: anonymous.list_objects_v2(Bucket="models"), "AccessDenied"),
        (lambda: client(node, "wrong").list_objects_v2(Bucket="models"), "SignatureDoesNotMatch"),
        (lambda: s3.get_object(Bucket="models", Key="gpt2/none"), "NoSuchKey"),
        (lambda: s3.put_object(Bucket="models", Key="new", Body=large), "MethodNotAllowed"),
        (lambda: s3.create_multipart_upload(Bucket="models", Key="new"), "MethodNotAllowed"),
    ):
        with pytest.raises(ClientError, match=code):
            attempt()


@pytest.mark.parametrize(
    ("program", "upload"),
    [
        ("s5cmd", 's5cmd --endpoint-url "$AWS_ENDPOINT_URL" cp {} s3://models/new'),
        ("rclone", "rclone copyto --retries 1 --s3-no-check-bucket {} nearshard:models/new"),
    ],
    ids=["s5cmd", "rclone"],
)
def test_copiers(desk, files, program, upload):
    desk.follow(program)
    assert desk.copied() == files
    desk.follow(program)
    assert desk.copied() == files
    desk.follow(program, place=make_alias(desk.node))
    assert desk.copied() == files
    assert origin_bytes(desk.node) == sum(map(len, files.values()))

    command = upload.format(desk.cwd / "gpt2" / WEIGHTS)
    assert "read-only" in desk.run("bash", "-c", command, fails=True)


def assert_one_copy(fetched, size):
    """Ranges that share a chunk and arrive together may each fetch it."""
    assert size <= fetched <= 1.02 * size


def test_runai_model_streamer(desk, files):
    (recipe,) = recipes("Run:ai Model Streamer", "python", desk.node)

    def stream(*runs):
        """In one process, since importing torch is slow."""
        script = ["import os, safetensors.torch"]
        for run, (place, unsigned) in enumerate(runs):
            script.append(f"os.environ['RUNAI_STREAMER_S3_UNSIGNED'] = '{unsigned:d}'")
            script.append(recipe.replace("models/gpt2", place))
            script.append(f"safetensors.torch.save_file(tensors, '{run}')")
        desk.run(sys.executable, "-c", "\n".join(script))
        for run in range(len(runs)):
            assert_same_tensors(load_file(desk.cwd / str(run)), load(files[WEIGHTS]))
            (desk.cwd / str(run)).unlink()

    stream(("public/gpt2", False))
    assert_one_copy(origin_bytes(desk.node), len(files[WEIGHTS]))

    alias = make_alias(desk.node)
    fetched = origin_bytes(desk.node)
    stream(("public/gpt2", False), (alias, False), ("public/gpt2", True))
    assert origin_bytes(desk.node) == fetched


def test_aria2(desk, files):
    fetched = []
    for _ in range(2):
        desk.follow("Downloaders", place="public/gpt2")
        assert (desk.cwd / WEIGHTS).read_bytes() == files[WEIGHTS]
        fetched.append(origin_bytes(desk.node))
    assert_one_copy(fetched[0], len(files[WEIGHTS]))
    assert fetched[1] == fetched[0]
    assert desk.node.metric("replies_total", status="4xx") == 0


def test_a_private_minio_bucket_through_the_node(filled_bucket, start_node, key_file, tmp_path):
    minio, objects = filled_bucket.server, filled_bucket.objects
    node = start_node(
        {"models": f"s3://{filled_bucket.name}"},
        env=minio.credentials,
        s3_endpoint=minio,
        ttl="1h",
        origin_client_s3_key_file=key_file,
    )
    desk, s3 = Desk(node, tmp_path / "desk"), client(node)

    def facts(entries):
        return [
            (key, entry["Size"], entry["ETag"], entry["LastModified"].replace(microsecond=0))
            for key, entry in entries.items()
        ]

    direct = facts(listed(minio.client(), "list_objects_v2", filled_bucket.name))
    assert [key for key, *_ in direct] == sorted(objects, key=str.encode)
    for operation in ("list_objects", "list_objects_v2"):
        assert facts(listed(s3, operation, "models")) == direct
        pages = s3.get_paginator(operation).paginate(
            Bucket="models", Prefix="many/", Delimiter="/", PaginationConfig={"PageSize": 2}
        )
        assert list(pages.search("CommonPrefixes[].Prefix")) == [f"many/{n}/" for n in range(7)]
    sizes = desk.run("rclone", "size", "--json", "nearshard:models")
    assert json.loads(sizes)["count"] == len(objects)

    odd = {key[4:]: data for key, data in objects.items() if key.startswith("odd/")}
    for name, data in odd.items():
        assert s3.get_object(Bucket="models", Key=f"odd/{name}")["Body"].read() == data
    fetched = origin_bytes(node)
    assert fetched == sum(map(len, odd.values()))
    for program in ("s5cmd", "rclone"):
        desk.follow(program, place="models/odd")
        assert desk.copied() == odd
    assert origin_bytes(node) == fetched
