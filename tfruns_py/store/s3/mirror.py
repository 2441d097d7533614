"""Where a URL's local copy is, and the way back from that."""

import hashlib
import os
import re
from functools import lru_cache
from pathlib import Path

from tfruns_py.errors import StoreError, require
from tfruns_py.layout.writing import replacing

_MARKER = ".tfruns-url"


def mirror_of(location: str | os.PathLike[str], kind: str) -> Path:
    """The folder in the user's cache, for a `kind` of use: `store` or `logs`."""
    found = re.fullmatch(r"s3:/+([\w.-]+(/.*)?)", os.fspath(location), re.IGNORECASE)
    if not found or {".", ".."} & set(found[1].split("/")):
        shown = re.sub(r"/[^/@]*@", "/***@", os.fspath(location))
        raise StoreError(f"Cannot use {shown}. A URL must look like s3://bucket/prefix.")
    require("s3fs", "s3", "S3", StoreError)

    from platformdirs import user_cache_path

    url = f"s3://{found[1].rstrip('/')}"
    digest = hashlib.sha256(os.fsencode(f"{kind} {endpoint()} {url}")).hexdigest()[:16]
    home = user_cache_path("tfruns_py").resolve() / "mirrors" / digest
    mirror = home / re.sub(r"[^\w.=,-]", "_", url.rpartition("/")[2])
    try:
        mirror.mkdir(parents=True, exist_ok=True)
        if not (home / _MARKER).exists():
            with replacing(home / _MARKER) as draft:
                draft.write_text(url, "utf-8")
    except OSError as error:
        raise StoreError(f"Cannot keep a mirror of {url} in {home}: {error.strerror}.") from None
    return mirror


@lru_cache(maxsize=256)
def url_of(folder: Path) -> str | None:
    """What the folder is a mirror of, if it is one."""
    marker = folder.parent / _MARKER
    return marker.read_text("utf-8") if os.path.exists(marker) else None


def endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")
