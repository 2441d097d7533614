"""An S3 server, a PostgreSQL and its pooler on loopback, which a test may stop and start again."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from tests.boards import status
from tests.support import free_port, listens, wait_for

KEY, SECRET = "testing", "testing-secret"


class _Server:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


class _Process(_Server):
    def stop(self):
        self._process.kill()
        self._process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """The system still accepts connections, and nothing answers on them."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)


class Minio(_Process):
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

    @functools.cache  # noqa: B019
    def client(self):
        from botocore.session import Session  # boto3 would make pip search for one that suits s3fs

        keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
        session = Session(session_vars={"profile": (None, None, None, None)})
        return session.create_client("s3", "us-east-1", endpoint_url=self.endpoint, **keys)

    def new_bucket(self):
        self.client().create_bucket(Bucket=(name := uuid.uuid4().hex))
        return f"s3://{name}"

    def put(self, url, content):
        name, _, key = url.removeprefix("s3://").partition("/")
        self.client().put_object(Bucket=name, Key=key, Body=content)

    def read(self, url):
        name, _, key = url.removeprefix("s3://").partition("/")
        return self.client().get_object(Bucket=name, Key=key)["Body"].read()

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

    def new_database(self, options="LOCALE_PROVIDER icu ICU_LOCALE 'en'"):
        """By default with a collation that does not sort by code point, as most have."""
        import psycopg

        server, name = (
            f"postgresql://postgres:hunter2@127.0.0.1:{self._port}",
            f"d{uuid.uuid4().hex}",
        )
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
        return f"{server}/{name}"

    def _service(self, verb):
        script = Path(__file__).with_name("postgres.sh")
        subprocess.run([script, verb, self._folder, str(self._port)], check=True)


class Pooler(_Process):
    """PgBouncer in transaction mode, set to forget a session's settings after each one."""

    def __init__(self, database):
        self._server, self._port = urlsplit(database), free_port()
        self.url = database.replace(f":{self._server.port}/", f":{self._port}/")

    def start(self):
        Path("pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_reset_query_always = 1\n"
        )
        self._process = subprocess.Popen(["pgbouncer", "-q", "-u", "postgres", "pgbouncer.ini"])
        wait_for(lambda: listens(self._port))
