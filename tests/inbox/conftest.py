from console.conftest import browser, page, window  # noqa: F401
