"""What is on the disk of a store that may be in use."""

import marshal
import subprocess
import sys
from pathlib import Path

# SQLite makes and deletes journals as it works, so a file that was listed may be gone.
_READER = """
import marshal, sys
contents = {}
for name in sys.argv[1:]:
    try:
        with open(name, "rb") as file:
            contents[name] = file.read()
    except FileNotFoundError:
        pass
marshal.dump(contents, sys.stdout.buffer)
"""


def files_in(folder, pattern="**/*"):
    """The bytes of each file, by its path."""
    # In this order a write-ahead log is read before the database into which its rows move.
    names = sorted(
        (str(each) for each in Path(folder).glob(pattern) if each.is_file()), reverse=True
    )
    # Another process reads them, since closing a file here would drop SQLite's locks on it.
    output = subprocess.check_output([sys.executable, "-I", "-S", "-c", _READER, *names])
    return marshal.loads(output)


def bytes_in(folder, pattern="**/*"):
    return b"".join(files_in(folder, pattern).values())
