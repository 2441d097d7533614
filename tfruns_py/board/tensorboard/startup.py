"""Makes TensorBoard start quickly, by putting off two things that it would do first.

It would import TensorFlow, which takes up to 20 s, and which few dashboards need. It would also
compress all its scripts. We compress them on demand, and the largest in the background, which makes
up for the time that our own libraries take to load.
"""

import contextlib
import gzip
import io
import mimetypes
import sys
import threading
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module, util
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from tensorboard import assets
from tensorboard.backend.http_util import Respond
from tensorboard.compat import tf
from werkzeug import Request

_FRONT_PAGE = "index.html"
_RELOADER = b'<script type="module" src="data/plugin/runs/reloader.js"></script>'
_STORAGE = b'<script src="data/plugin/runs/storage.js"></script>'
# With more than 40 runs, the older dashboards would start with no run ticked, and empty charts.
_MORE_RUNS = b"maxNamesToEnableByDefault=40,", b"maxNamesToEnableByDefault=500,"
_DAY = 86400


def prepare() -> None:
    """Call this before importing the rest of TensorBoard, so that it does not load TensorFlow.

    Debugger V2 imports the real TensorFlow when it is opened.
    """
    with tensorflow_hidden():
        tf.__version__  # noqa: B018 - the first use makes TensorBoard choose its stub
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it plain text
    threading.Thread(target=_compressed, args=["index.js"], daemon=True).start()


@contextlib.contextmanager
def tensorflow_hidden() -> Iterator[None]:
    is_absent = sys.modules.setdefault("tensorflow", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_absent:
            del sys.modules["tensorflow"]


@cache
def let_projector_read_checkpoints(tell: Callable[[str], None]) -> None:
    """Give the projector the real TensorFlow. It has no public way to take it."""
    if util.find_spec("tensorflow"):
        projector = import_module("tensorboard.plugins.projector.projector_plugin")
        if not hasattr(projector, "tf"):
            tell("With this version of TensorBoard, the projector may not read checkpoints.")
        vars(projector)["tf"] = import_module("tensorflow")


def front_page() -> io.BytesIO:
    """Return a zip of the only asset left to TensorBoard: its page, with our scripts added."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        page = _archive().read(_FRONT_PAGE).replace(b"<script", _STORAGE + b"<script", 1)
        archive.writestr(_FRONT_PAGE, page + _RELOADER)
    return content


def with_assets(app: WSGIApplication, path_prefix: str) -> WSGIApplication:
    names = {f"{path_prefix}/{name}": name for name in _archive().namelist() if name != _FRONT_PAGE}

    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        if not (name := names.get(request.path)):
            return app(environ, start_response)
        kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
        expires = _DAY if "_file_hash" in request.args else 0
        found: WSGIApplication = Respond(
            request, _compressed(name), kind, expires=expires, content_encoding="gzip"
        )
        return found(environ, start_response)

    return answer


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_archive().read(name).replace(*_MORE_RUNS), compresslevel=3)


def _archive() -> zipfile.ZipFile:
    with assets.get_default_assets_zip_provider()() as file:
        return zipfile.ZipFile(file.name)
