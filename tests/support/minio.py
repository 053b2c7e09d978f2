"""A real MinIO on loopback, with one drive."""

import http.client
import shutil
import signal
import sys
from pathlib import Path

from .client import fetch
from .node import environment
from .process import Daemon, need_tool, reserve_port


class Minio(Daemon):
    """`credentials` is the environment that lets a program in, and client() is boto3's."""

    access_key, secret_key = "minio-test-user", "minio/test+secret"

    def __init__(self, folder, region="us-east-1"):
        super().__init__(folder)
        self.region = region
        self.port = reserve_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.credentials = {
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
        }

    def __str__(self):
        return self.url

    def start(self):
        installed = shutil.which("minio", path=Path(sys.prefix, "programs/bin"))
        settings = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_SITE_REGION": self.region,
            "MINIO_DOMAIN": "s3.localhost",
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_CI_CD": "on",  # Lets it use the root disk, and little memory.
            "_MINIO_DRIVE_SYNC": "off",
        }
        flags = ["--quiet", "--address", f"127.0.0.1:{self.port}", self.folder / "data"]
        self.spawn([installed or need_tool("minio"), "server", *flags], environment(settings))
        self.await_start(self._healthy)
        return self

    def _healthy(self):
        try:
            return fetch(self.url + "/minio/health/cluster").status == 200
        except (OSError, http.client.HTTPException):
            return False

    def client(self, service="s3"):
        import boto3  # Only the interop tests need it.
        from botocore.config import Config

        return boto3.client(
            service,
            endpoint_url=self.url,
            region_name=self.region,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            config=Config(proxies={}, request_checksum_calculation="when_required"),
        )

    def stop(self):
        self.end(signal.SIGKILL)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder / "data", ignore_errors=True)
