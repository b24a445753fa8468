import linecache
import tracemalloc

import pytest

from mcptoolforge import ConfigurationError, Context, MCPServer, MemoryProfiler
from mcptoolforge.testing import MCPTestClient

MB = 2**20


@pytest.fixture
def profiler():
    yield MemoryProfiler(log_interval=5, top_n=3)
    tracemalloc.stop()


@pytest.fixture
def client(profiler):
    server, kept = MCPServer("shop"), []
    server.on_event(profiler)

    @server.tool
    def work(ctx: Context, leak: bool):
        with ctx.step("scratch"):
            scratch = bytes(20 * MB)
        if leak:
            kept.append(bytes(MB))  # The leak.
        return len(scratch)

    with MCPTestClient(server) as client:
        yield client


def work(client, times, leak):
    for _ in range(times):
        client.call_tool("work", {"leak": leak})


def test_a_planted_leak_is_found(client, profiler, caplog):
    work(client, 11, leak=True)
    stats = profiler.get_stats()
    assert (stats["enabled"], stats["request_count"]) == (True, 11)
    assert 11 <= stats["current_memory_mb"] < 20 < stats["peak_memory_mb"]
    worst, *others = stats["top_growth"]
    file, _, number = worst["line"].rpartition(":")
    assert "# The leak." in linecache.getline(file, int(number))
    assert round(worst["bytes"] / MB) == 10
    assert len(others) == 2
    first, second = caplog.messages
    assert first.startswith("Memory after 5 calls")
    assert second.splitlines()[1].endswith(worst["line"])


def test_what_grew_before_a_new_baseline_is_not_blamed(client, profiler):
    work(client, 5, leak=True)
    profiler.reset_baseline()
    stats = profiler.get_stats()
    assert stats["top_growth"] == []
    assert stats["peak_memory_mb"] < 20
    work(client, 5, leak=False)
    assert max(line["bytes"] for line in profiler.get_stats()["top_growth"]) < MB


def test_nothing_is_traced_before_the_first_call(client, profiler):
    assert not tracemalloc.is_tracing()
    assert profiler.get_stats()["request_count"] == 0


@pytest.mark.parametrize("name", ["log_interval", "top_n"])
def test_a_bad_number_is_named(name):
    with pytest.raises(ConfigurationError, match=f"{name} must be a whole number above 0"):
        MemoryProfiler(**{name: 0})
