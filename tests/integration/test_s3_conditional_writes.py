"""Servers whose If-Match differs from Amazon's, stood in for by a proxy in front of MinIO."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import script
from tfruns_py import StoreError, ls_runs, resume_run, train
from tfruns_py.store.s3.bucket import Bucket


class Proxy(BaseHTTPRequestHandler):
    """Answers 412 to the conditions that its server `refuses`, and passes on all else."""

    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if (condition := self.headers["If-Match"]) and self.server.refuses(condition):
            status, content = 412, b"<Error><Code>PreconditionFailed</Code></Error>"
            headers = [("Content-Length", len(content))]
        else:
            behind = http.client.HTTPConnection(self.server.behind)
            behind.request(self.command, self.path, body, self.headers)
            with behind.getresponse() as answer:
                status, headers, content = answer.status, answer.getheaders(), answer.read()
            behind.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_DELETE = do_PUT


@pytest.fixture
def proxy(minio, bucket, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.behind = minio.endpoint.removeprefix("http://")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("TFRUNS_DIR", bucket)
        yield server
        server.shutdown()


def test_a_run_is_resumed_where_only_a_bare_etag_matches_as_on_ceph(proxy, bucket, minio):
    run = train(script("import sys, tfruns_py; tfruns_py.log_eval(words=len(sys.argv))"))
    proxy.refuses = lambda etag: True
    with pytest.raises(StoreError, match="its server refuses a conditional write"):
        resume_run(run, args=["more"])
    assert ls_runs("completed").eval_words.item() == 1

    proxy.refuses = lambda etag: '"' in etag
    resume_run(run, args=["more"])
    assert list(ls_runs("completed").eval_words) == [2, 1]

    minio.put(f"{bucket}/note", "old")
    proxy.refuses = lambda etag: '"' in etag and (minio.put(f"{bucket}/note", "theirs") or True)
    assert not Bucket(bucket).swap("note", b"old", b"ours")
    assert Bucket(bucket).read("note") == b"theirs"
