"""An S3 server and a PostgreSQL on loopback, which a test may stop and start again."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.boards import status
from tests.support import free_port, listens, wait_for

KEY, SECRET = "testing", "testing-secret"


class _Server:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class Minio(_Server):
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.endpoint = f"http://127.0.0.1:{self._port}"

    def start(self):
        settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
        self._process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self._port}", self._folder],
            env=os.environ | {f"MINIO_{name}": value for name, value in settings.items()},
            stdout=subprocess.DEVNULL,
        )
        wait_for(
            lambda: listens(self._port) and status(f"{self.endpoint}/minio/health/cluster") == 200
        )

    def stop(self):
        self._process.kill()
        self._process.wait()

    def client(self):
        from botocore.session import Session  # boto3 would make pip search for one that suits s3fs

        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        return Session().create_client("s3", "us-east-1", endpoint_url=self.endpoint, **keys)

    def new_bucket(self):
        self.client().create_bucket(Bucket=(name := uuid.uuid4().hex))
        return f"s3://{name}"

    def put(self, url, content):
        name, _, key = url.removeprefix("s3://").partition("/")
        self.client().put_object(Bucket=name, Key=key, Body=content)

    def keys(self, bucket):
        pages = self.client().get_paginator("list_objects_v2").paginate(Bucket=bucket[5:])
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]


class Postgres(_Server):
    def __init__(self):
        self._folder, self._port = tempfile.mkdtemp(dir="/tmp"), free_port()

    def start(self):
        self._service("start")

    def stop(self):
        self._service("stop")

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        """With a collation that does not sort by code point, as most have."""
        import psycopg

        server, name = (
            f"postgresql://postgres:hunter2@127.0.0.1:{self._port}",
            f"d{uuid.uuid4().hex}",
        )
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            locale = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'"
            connection.execute(f"CREATE DATABASE {name} {locale}")
        return f"{server}/{name}"

    def _service(self, verb):
        script = Path(__file__).with_name("postgres.sh")
        subprocess.run([script, verb, self._folder, str(self._port)], check=True)
