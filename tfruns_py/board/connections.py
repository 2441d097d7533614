"""Asks the Linux kernel which user owns the other end of a local TCP connection."""

import contextlib
import os
import platform
import socket
import struct
import sys

# As in the manual page sock_diag(7), and in linux/inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHH8x")
_QUESTION = struct.Struct("=BB2xi36s4xq")
_ANSWER = struct.Struct("=4x36s24xII")
_ANY = -1


def user_at(connection: socket.socket) -> int | None:
    """Return the peer's user id. None if the peer is on another machine, or has closed."""
    if sys.platform != "linux":
        return None
    with contextlib.suppress(OSError):
        family, ends = connection.family, (connection.getpeername(), connection.getsockname())
        ports = struct.pack("!HH", *(end[1] for end in ends))
        hosts = (socket.inet_pton(family, end[0]).ljust(16, b"\0") for end in ends)
        question = _QUESTION.pack(family, socket.IPPROTO_TCP, _ANY, ports + b"".join(hosts), _ANY)
        header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _REQUEST)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + question)
            reply = kernel.recv(8192, socket.MSG_DONTWAIT)
        if _HEADER.unpack_from(reply)[1] == _SOCK_DIAG_BY_FAMILY:
            found, user, inode = _ANSWER.unpack_from(reply, _HEADER.size)
            # A closed socket is reported as root's, and a missing one may match a listening socket.
            return int(user) if inode and found.startswith(ports) else None
    return None


def can_tell_users() -> bool:
    """Whether `user_at` works here. A sandbox may block it, and WSL's browsers run in Windows."""
    if sys.platform != "linux" or "microsoft" in platform.release().lower():
        return False
    with (
        contextlib.suppress(OSError),
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as connection,
    ):
        return user_at(connection) == os.geteuid()
    return False
