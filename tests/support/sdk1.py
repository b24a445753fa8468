"""The real `mcp.types` of the official SDK's version 1, which `make test` puts in .tools."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

import pytest

_FILE = Path(__file__).parents[2] / ".tools/sdk1/mcp/types.py"


@functools.cache
def load_types():
    if not _FILE.exists():
        is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES")
        (pytest.fail if is_required else pytest.skip)("`make test` installs version 1 of the SDK")
    found = importlib.util.spec_from_file_location("mcp.types", _FILE)
    module = importlib.util.module_from_spec(found)
    # Its models resolve forward references through sys.modules, where version 2 may be.
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "mcp.types", module)
        found.loader.exec_module(module)
    return module
