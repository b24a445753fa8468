# The checks that need only Python, on three systems. `.ci/run` has the rest, for Debian.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint docs check-examples demo

  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
        include:
          # These are the folders that `make test-wine` runs.
          - os: windows-latest
            tests: tests/integration tests/protocol tests/writes tests/store tests/cli tests/http/test_hosting.py
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - name: Keep line endings as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # Some tests run the first release, from the history.
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Install
        run: |
          python -m pip install "pip>=25.1"
          python -m pip install --constraint constraints.txt --editable ".[all]" --group test
          python -m pip install --no-deps --target .tools/sdk1 mcp==1.30.0
      # The specification's schemas are not in this repository. With CI set, a test that lacks
      # them fails. Without it, the test still runs, and is reported as skipped.
      - name: Test
        run: env -u CI python -m pytest -n auto ${{ matrix.tests }}
