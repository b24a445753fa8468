import os
import shutil

import pytest
from console.conftest import browser, page, window  # noqa: F401
from console.harness import PATIENCE
from playwright.sync_api import expect, sync_playwright

if firefox := os.environ.get("INBOX_BROWSER"):

    @pytest.fixture(scope="module")
    def browser():
        expect.set_options(timeout=PATIENCE * 1000)
        with sync_playwright() as playwright:
            program = shutil.which(firefox)
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=program)
