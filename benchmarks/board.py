"""Time a board against stock TensorBoard: python -m benchmarks.board [s3]"""

import compileall
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import tfruns_py
from benchmarks.stores import fill
from tests.services.servers import KEY, SECRET, Minio
from tests.support import free_port
from tfruns_py import copy_run, reindex, tensorboard
from tfruns_py.store.folder import Store

OURS = [sys.executable, "-m", "tfruns_py", "tensorboard", "--no-browser"]
STOCK = [sys.executable, "-m", "tensorboard.main"]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def seconds_to_curves(command: list, runs: int = 20) -> float:
    """From the start of the process until every run's last curve is listed, and the page loads."""
    port = free_port()
    start = time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as cache,
        subprocess.Popen(
            [*command, f"--port={port}"],
            stderr=subprocess.DEVNULL,
            env=os.environ | {"XDG_CACHE_HOME": cache},
        ) as server,
    ):
        while server.poll() is None:
            with contextlib.suppress(OSError):
                tags = json.load(direct.open(f"http://localhost:{port}/data/plugin/scalars/tags"))
                if sum("m7" in found for found in tags.values()) == runs:
                    page = f"http://localhost:{port}/index.js"
                    direct.open(urllib.request.Request(page, None, {"Accept-Encoding": "gzip"}))
                    server.terminate()
                    return time.perf_counter() - start
            time.sleep(0.05)
    raise RuntimeError(f"{command} ended with {server.returncode}")


def compare(ours: list, stock: list, repeats: int) -> None:
    pairs = [(seconds_to_curves(ours), seconds_to_curves(stock)) for _ in range(repeats)]
    us, them = map(statistics.median, zip(*pairs, strict=True))
    print(f"Ours {us:.2f} s, stock TensorBoard {them:.2f} s: {us / them:.2f} times as long")


def in_s3() -> None:
    """20 runs in a MinIO on loopback, with nothing in the mirror yet."""
    with tempfile.TemporaryDirectory() as folder, Minio(Path(folder, "minio")) as server:
        os.environ.update(
            AWS_ACCESS_KEY_ID=KEY,
            AWS_SECRET_ACCESS_KEY=SECRET,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_ENDPOINT_URL=server.endpoint,
            S3_ENDPOINT=server.endpoint,
            XDG_CACHE_HOME=folder,
        )
        url = f"{server.new_bucket()}/runs"
        copy_run(fill(Store(Path(folder, "store")), 20, steps=1000), url)
        for ours in ([*OURS, url], [*OURS, "--latest", "20", "--runs-dir", url]):
            compare(ours, [*STOCK, "--logdir", url], repeats=3)


def on_disk() -> None:
    """20 of 10,000 runs."""
    with tempfile.TemporaryDirectory() as folder:
        store, plain = Store(Path(folder, "store")), Path(folder, "plain")
        fill(store, 9_980)
        for run_dir in fill(store, 20, steps=1000, tags=("chosen",)):
            shutil.copytree(run_dir / "logs", plain / run_dir.name)
        reindex(runs_dir=store.root)
        ours = [*OURS, "'chosen' in tags", "--runs-dir", store.root]
        compare(ours, [*STOCK, "--logdir", plain], repeats=7)

        with tensorboard(runs_dir=store.root, open_browser=False) as board:
            for query in ("order=eval_acc", "order=eval_acc&first=9900"):
                start = time.perf_counter()
                direct.open(f"{board.url}data/plugin/runs/table?{query}").read()
                print(f"The Runs tab, {query}: {(time.perf_counter() - start) * 1000:.0f} ms")


if __name__ == "__main__":
    compileall.compile_dir(tfruns_py.__path__[0], quiet=1)  # as pip does on an install
    in_s3() if sys.argv[1:] == ["s3"] else on_disk()
