"""Which user of this machine is at the other end of a loopback connection."""

import os
import platform
import shutil
import socket
import subprocess
import sys
from pathlib import Path

# An IPv4 address and a port.
_End = tuple[str, int]

_ROOT = 0
# An IPv6 socket shows an IPv4 address with this prefix.
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


def is_own_connection(client: _End, server: _End) -> bool:
    """True if the client runs as our user, or if no other user could have read its command line."""
    if sys.platform == "win32":
        # Only an administrator can read the command lines of another user.
        return True
    elif sys.platform == "linux":
        owner = _owner_in_proc(client, server)
        if "microsoft" in platform.release().lower():
            # In WSL, a Windows browser has no Linux socket, or connects through a relay that root
            # owns.
            return owner in (os.geteuid(), _ROOT, None)
        return owner == os.geteuid()
    else:
        return is_listed_by_lsof(client, server, os.geteuid())


def _owner_in_proc(client: _End, server: _End) -> int | None:
    for table, prefix in (("tcp", b""), ("tcp6", _IPV4_IN_IPV6)):
        wanted = [_as_in_proc(prefix, client), _as_in_proc(prefix, server)]
        try:
            rows = Path("/proc/net", table).read_text("ascii").splitlines()[1:]
        except OSError:  # A system without IPv6 has no table for it.
            continue
        for row in rows:
            _, local, remote, _, _, _, _, user, _, inode, *_ = row.split()
            # A socket that has been closed has no inode, and is listed as root's.
            if [local, remote] == wanted and inode != "0":
                return int(user)
    return None


def _as_in_proc(prefix: bytes, end: _End) -> str:
    """Linux prints an address as 32-bit numbers in the machine's own byte order."""
    host, port = end
    words = memoryview(prefix + socket.inet_aton(host)).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"


def is_listed_by_lsof(client: _End, server: _End, user: int) -> bool:
    # A host may start a server with a PATH that lacks the folder where macOS keeps lsof.
    lsof = shutil.which("lsof") or "/usr/sbin/lsof"
    command = [lsof, "-nP", "-Fn", "-a", f"-u{user}", f"-iTCP:{client[1]}"]
    try:
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return False
    connection = "n{}:{}->{}:{}".format(*client, *server)
    return connection.encode() in listed.stdout.splitlines()
