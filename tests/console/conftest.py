import os
import shutil
from pathlib import Path

import pytest
from console.harness import PATIENCE, Person, running_dev
from playwright.sync_api import expect, sync_playwright


# For a module, not the session: while Playwright is open, no async test can start its loop.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        is_required = os.environ.get("MCPTOOLFORGE_TEST_REQUIRE_SERVICES")
        (pytest.fail if is_required else pytest.skip)("Chromium is not installed")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def showcase(tmp_path_factory):
    folder = tmp_path_factory.mktemp("showcase")
    shutil.copy(Path(__file__).with_name("showcase.py"), folder / "server.py")
    with running_dev(folder, "--store", "store.db") as dev:
        dev.wait_for("server", status="ready")
        yield dev


@pytest.fixture(scope="module")
def window(browser):
    """A new tab is much quicker than a new window, and the console keeps nothing beyond a tab."""
    window = browser.new_context()
    window.new_page()  # It keeps the window open.
    return window


@pytest.fixture
def page(window):
    """A page on which no script may fail, and nothing may break the policy."""
    page = window.new_page()
    page.set_default_timeout(PATIENCE * 1000)
    problems = []
    page.on("pageerror", lambda error: problems.append(error.stack))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    yield page
    page.close()
    assert not problems


@pytest.fixture
def person(page, showcase):
    yield Person(page, showcase)
    showcase.request("/api/cancel", {})
