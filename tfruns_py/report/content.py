"""A run's source, output and images, cut to what a page can hold."""

import base64
import contextlib
import io
import mimetypes
import os
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tfruns_py.layout.paths import RunPaths
from tfruns_py.query.run import Run
from tfruns_py.rundir.r_format import is_r_run
from tfruns_py.tables.text import size

_LONGEST_SOURCE = 1_000_000
_MOST_SOURCE_FILES = 2000
_OUTPUT_HEAD, _OUTPUT_TAIL = 30_000, 120_000
_ALL_IMAGES, _ONE_IMAGE = 1_200_000, 150_000
_MOST_IMAGES = 40
_LARGEST_SIDE = 900


def source_texts(run: Run) -> dict[str, str]:
    """By path, with the script first."""
    paths, saved = RunPaths(run.run_dir), run.provenance.source
    found = _in_archive(paths.r_source) if is_r_run(paths) else _in_folder(saved)
    texts = {name: content.decode(errors="replace") for name, content in found}
    return dict(sorted(texts.items(), key=lambda item: item[0] != run["script"]))


def output_ends(run: Run) -> str:
    """The start and the end of the output, which may be far too long to read."""
    if (path := run.output_file).is_symlink():
        return ""
    with contextlib.suppress(OSError), path.open("rb") as file:
        left_out = file.seek(0, os.SEEK_END) - _OUTPUT_HEAD - _OUTPUT_TAIL
        file.seek(0)
        if left_out <= 0:
            return file.read().decode(errors="replace")
        head = file.read(_OUTPUT_HEAD)
        file.seek(left_out, os.SEEK_CUR)
        gap = f"\n\n[… {size(left_out)} more is in {path} …]\n\n".encode(errors="replace")
        return (head + gap + file.read(_OUTPUT_TAIL)).decode(errors="replace")
    return ""


def image_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if _kind(name).startswith("image/")][:_MOST_IMAGES]


def images(files: Mapping[str, Path]) -> dict[str, str]:
    """As many as fit, each as a `data:` URL. A large one is scaled down."""
    room, found = _ALL_IMAGES, {}
    for name in files:
        with contextlib.suppress(OSError, ValueError):
            is_small = files[name].stat().st_size <= _ONE_IMAGE
            content = files[name].read_bytes() if is_small else _scaled_down(files[name])
            if len(content) <= room:
                room -= len(content)
                kind = _kind(name) if is_small else "image/webp"
                found[name] = f"data:{kind};base64,{base64.b64encode(content).decode()}"
    return found


def _kind(name: str) -> str:
    return mimetypes.guess_type(f"x{Path(name).suffix}")[0] or ""


def _scaled_down(file: Path) -> bytes:
    from PIL import Image

    try:
        with Image.open(file) as image:
            image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
            image.convert("RGBA").save(content := io.BytesIO(), "webp")
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None
    return content.getvalue()


def _in_folder(files: Mapping[str, Path]) -> Iterator[tuple[str, bytes]]:
    for name, path in list(files.items())[:_MOST_SOURCE_FILES]:
        with contextlib.suppress(OSError), path.open("rb") as file:
            yield name, file.read(_LONGEST_SOURCE)


def _in_archive(path: Path) -> Iterator[tuple[str, bytes]]:
    """Nothing is unpacked, and a member that is a link is passed over."""
    with contextlib.suppress(OSError, EOFError, tarfile.TarError), tarfile.open(path) as archive:
        for _, member in zip(range(_MOST_SOURCE_FILES), archive, strict=False):
            if member.isfile() and (file := archive.extractfile(member)):
                yield member.name.removeprefix("source/"), file.read(_LONGEST_SOURCE)
