"""Masks the secrets in a run's files, for other users of the store, a copy or an upload.

A mask in a file is as long as its secret, so that a checkpoint still loads and sizes stay true.
"""

import contextlib
import os
import re
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from tfruns_py.common import (
    EVENTS,
    MASK,
    META,
    Privacy,
    RunPaths,
    Span,
    is_binary,
    is_the_users,
    knows_any,
    learn_environment,
    mask_command,
    open_if_held,
    secrets_in,
)
from tfruns_py.rundir.curves.events import CHECKSUM_BYTES, HEADER, checksum_of, parse
from tfruns_py.rundir.files import local_files

_LONGEST_TEXT_EVENT = _LARGEST_WATCHED = 10**6
_API_KEY = re.compile(r"(?=.*\d)(?=.*[a-zA-Z]{2})\w[\w-]{11,}")
#: Matches an unquoted value in context. Its mask needs quotes, or the file would not parse.
_UNQUOTED = dict.fromkeys((".yaml", ".yml"), re.compile(rb".[:-] .{3,}\s", re.DOTALL))
_UNQUOTED[".json"] = re.compile(rb'": \d{3,}\D')


def protect_run(paths: RunPaths) -> Privacy:
    """Make sure that no other user can read a secret in a run.

    The output and the event files must stay readable by all, so they are masked in place.
    """
    learn_environment()
    privacy = Privacy(paths)
    with contextlib.suppress(OSError):
        privacy.note_umask()
    # Read the source first, since secrets found there are then known for the other files.
    for name in sorted(local_files(paths.root), key=lambda name: "/source/" not in name):
        with contextlib.suppress(OSError):
            if EVENTS in name or name.endswith(f"{META}/{paths.output.name}"):
                mask_file(paths.root / name, privacy.secrets_of(name))
            elif is_the_users(name) and not privacy.protect(name):
                open_if_held(paths, paths.root / name)
    return privacy


def protect_new_files(paths: RunPaths, since: float) -> None:
    """Protect the files that the script has written in its run directory after `since`."""
    privacy = Privacy(paths)
    for name, size in local_files(paths.root).items():
        with contextlib.suppress(OSError):
            is_new = is_the_users(name) and (file := paths.root / name).stat().st_mtime >= since
            if is_new and (size <= _LARGEST_WATCHED or (knows_any() and is_binary(file))):
                privacy.protect(name)


def without_secret_argument(
    paths: RunPaths, command: list[str], flags: Mapping[str, Any]
) -> list[str]:
    """Mask a positional argument that looks like an API key, in a run from an older release."""
    if MASK not in flags.values() or paths.privacy.exists():
        return command
    values = ascii(list(flags.values()))
    keys = [
        str(index)
        for index, word in enumerate(command[2:], 2)
        if _API_KEY.fullmatch(word) and word not in values and command[index - 1][:1] != "-"
    ]
    return mask_command(command, keys) if len(keys) == 1 else command


@contextlib.contextmanager
def masked_version(privacy: Privacy, name: str, file: Path) -> Iterator[Path]:
    """Yield the file itself if it holds no secret, or else a temporary masked copy."""
    if not (is_the_users(name) and (spans := privacy.protect(name, file))):
        yield file
        return
    with tempfile.TemporaryDirectory(prefix=".masked-", dir=privacy.paths.meta) as folder:
        mask_file(copy := Path(shutil.copy2(file, folder)), spans)
        yield copy


def mask_file(file: Path, spans: Sequence[Span]) -> None:
    """Overwrite the secrets in a file, and update its checksums if it is an event file or a zip."""
    if EVENTS in file.name:
        spans = [*spans, *_secrets_in_texts(file)]
    if not spans:
        return
    found = file.stat()
    file.chmod(found.st_mode | 0o200)
    with file.open("r+b") as content:
        for start, end, _ in spans:
            content.seek(max(0, start - 3))
            around, stars = content.read(end - content.tell() + 1), b"*" * (end - start)
            is_unquoted = file.suffix in _UNQUOTED and _UNQUOTED[file.suffix].fullmatch(around)
            content.seek(start)
            content.write(b'"%s"' % stars[2:] if is_unquoted else stars)
        (_correct_events if EVENTS in file.name else _correct_zip)(content, spans)
    # Event and metadata files keep their new time, by which their readers notice the change.
    if EVENTS not in file.name and META not in file.parts[-2:]:
        os.utime(file, ns=(found.st_atime_ns, found.st_mtime_ns))


def _event_spans(content: BinaryIO) -> Iterator[tuple[int, int]]:
    """Yield the start and end offset of each complete event, and seek to its start."""
    at, size = 0, content.seek(0, 2)
    while content.seek(at) + HEADER.size < size:
        start = at + HEADER.size
        end = start + HEADER.unpack(content.read(HEADER.size))[0]
        if (at := end + CHECKSUM_BYTES) > size:
            return
        yield start, end


def _secrets_in_texts(file: Path) -> Iterator[Span]:
    """Find secrets, by their names, in the texts logged for TensorBoard's Text tab."""
    mark = b"\n\x04text"
    with file.open("rb") as content:
        chunks = iter(lambda: content.read(2**24), b"")
        if not any(mark in chunk and secrets_in(chunk.decode("latin-1")) for chunk in chunks):
            return  # the usual case, and much quicker than parsing each event
        for start, end in _event_spans(content):
            if end - start <= _LONGEST_TEXT_EVENT and mark in (event := content.read(end - start)):
                values = getattr(getattr(parse(event), "summary", None), "value", ())
                for text in (text for value in values for text in value.tensor.string_val):
                    at = start + event.find(text)
                    found = secrets_in(text.decode("latin-1"))
                    yield from ((at + first, at + last, name) for first, last, name in found)


def _correct_events(content: BinaryIO, spans: Sequence[Span]) -> None:
    for start, end in _event_spans(content):
        if any(start <= span[0] < end for span in spans):
            checksum = checksum_of(content.read(end - start))
            content.seek(end)
            content.write(checksum)


def _correct_zip(content: BinaryIO, spans: Sequence[Span]) -> None:
    """Update the checksums in a zip, such as a PyTorch checkpoint. Each is stored twice."""
    import zipfile

    with contextlib.suppress(zipfile.BadZipFile, struct.error), zipfile.ZipFile(content) as archive:
        for member in archive.infolist():
            content.seek(member.header_offset + 26)
            start = content.tell() + 4 + sum(struct.unpack("<HH", content.read(4)))
            if any(start <= span[0] < start + member.compress_size for span in spans):
                content.seek(start)
                old, new = member.CRC, zlib.crc32(content.read(member.compress_size))
                end = start + member.compress_size
                for at, length in (member.header_offset + 14, 4), (end, 8), (archive.start_dir, -1):
                    content.seek(at)
                    part = content.read(length)
                    content.seek(at)
                    content.write(part.replace(struct.pack("<I", old), struct.pack("<I", new)))
