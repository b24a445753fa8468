import json
import sys

import pytest
from support.project_cli import BANK, COMMAND, REPOSITORY, invoke, on_terminal, spawn, write


@pytest.fixture
def bank(tmp_path):
    write(tmp_path, {"server.py": BANK})
    return tmp_path


def test_the_basic_example():
    file = "examples/basic_mcp_server.py"
    result = spawn("call", "--file", file, "add", "a=20", "b=22", cwd=REPOSITORY)
    assert (result.returncode, result.stdout, result.stderr) == (0, "42\n", "")


def test_json_is_the_whole_result_and_nothing_else(bank):
    result = spawn("call", "balance", "--json", "-v", cwd=bank)
    assert json.loads(result.stdout)["structuredContent"] == {"value": 7}
    assert "a stray print" in result.stderr
    assert "balance" in result.stderr


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["text=007", "count=3", "ids=[1,2]"], ["007", 3, [1, 2], None]),
        (["text=null", "free=[true]"], ["null", 0, None, [True]]),
        (["text=a=b:=c", "free=plain words"], ["a=b:=c", 0, None, "plain words"]),
        (['text:="x"', 'free:="1"'], ["x", 0, None, "1"]),
        (["free=NaN"], ["", 0, None, "NaN"]),
    ],
)
def test_a_value_is_text_or_json_as_its_parameter_wants(bank, args, expected):
    write(bank, {"pyproject.toml": "[tool.mcptoolforge]\nname = 'bank'\nstrict = true"})
    assert json.loads(invoke("call", "echo", *args, cwd=bank).stdout) == expected


@pytest.mark.parametrize("args", [["count:=x"], ["count=1", "count=2"], ["=1"]])
def test_malformed_arguments_are_wrong_usage(bank, args):
    assert invoke("call", "echo", *args, cwd=bank).exit_code == 2


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["echo", "count=x"], "parameter 'count' expected integer, received str"),
        (["ecko"], "Did you mean 'echo'?"),
        (["shout", "fail=true"], r"no \u001b[2J luck"),
        (["pay", "amount=1", "--yes", "--read-only"], "pay"),
    ],
)
def test_an_error_goes_to_stderr_with_exit_1(bank, args, message):
    result = invoke("call", *args, cwd=bank)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_an_error_as_json(bank):
    result = invoke("call", "shout", "fail=true", "--json", cwd=bank)
    assert result.exit_code == 1
    assert json.loads(result.stdout)["isError"] is True


def test_a_result_cannot_steer_the_terminal(bank):
    shown = invoke("call", "shout", cwd=bank).stdout
    assert shown == "one\\u001b]0;title\\u0007\\u000dtwo\nthree\n"


def test_binary_content_is_described(bank):
    picture = "server.add_tool(lambda: Image(data=b'abc', format='png'), name='draw')"
    write(bank, {"server.py": BANK + picture})
    assert invoke("call", "draw", cwd=bank).stdout.startswith("[image image/png")


def test_a_write_with_no_terminal_needs_yes(bank):
    refused = spawn("call", "pay", "amount=5", cwd=bank, input="y\n")
    assert refused.returncode == 1
    assert "Pay 5?" in refused.stderr and "--yes" in refused.stderr
    assert not (bank / "paid.txt").exists()
    assert invoke("call", "pay", "amount=5", "--yes", cwd=bank).stdout == "paid 5\n"
    assert (bank / "paid.txt").read_text() == "5\n"


@pytest.mark.parametrize(("typed", "code"), [("y\n", 0), ("n\n", 1), ("\n", 1), ("\x04", 1)])
def test_a_write_asks_on_the_terminal(bank, typed, code):
    result = on_terminal([*COMMAND, "call", "pay", "amount=5"], cwd=bank, typed=typed)
    assert "Pay 5?" in result.stderr and "Traceback" not in result.stderr
    assert result.returncode == code
    assert (bank / "paid.txt").exists() == (code == 0)


def test_a_form_is_filled_in_on_the_terminal(bank):
    result = on_terminal([*COMMAND, "call", "book"], cwd=bank, typed="y\nsouth\n2\n\n")
    assert result.stdout == "Visit(branch='south', people=2, note=None)\n"


def test_yes_fills_in_no_form(bank):
    result = invoke("call", "book", "--yes", cwd=bank)
    assert result.exit_code == 1
    assert "terminal" in result.stderr


SURVEY = """
import signal, threading, time
from pydantic import Field

class Survey(BaseModel):
    stars: int = Field(ge=1, le=5)
    liked: list[Literal["tea", "cake", "view"]]
    again: bool = True

@server.tool
async def survey(ctx: Context) -> str:
    return repr((await ctx.elicit("How was it?", Survey)).data)

@server.tool
async def sign_in(ctx: Context) -> str:
    return (await ctx.elicit_url("Sign in.", "https://example.com/login")).action

@server.tool
def chatty(ctx: Context) -> str:
    ctx.debug("a detail")
    ctx.warning("careful")
    ctx.report_progress(1, 2, "half")
    return "done"

# A test run in the background passes the signal on as ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)

@server.tool
def stuck() -> None:
    time.sleep(0.1)
    signal.raise_signal(signal.SIGINT)  # In this thread, while the loop sleeps.
    threading.Event().wait()

server.on_startup(lambda: server.add_tool(lambda: 1 / 0, name="late"))
server.on_shutdown(lambda: print("closed"))
"""


@pytest.fixture
def survey(tmp_path):
    write(tmp_path, {"server.py": BANK + SURVEY})
    return tmp_path


def test_an_answer_that_does_not_fit_is_asked_for_again(survey):
    out_of_range, mistyped = "y\n9\ntea\n\n", "y\nfive\n5\ncoffee\ntea, view\nno\n"
    result = on_terminal([*COMMAND, "call", "survey"], cwd=survey, typed=out_of_range + mistyped)
    assert result.stdout == "Survey(stars=5, liked=['tea', 'view'], again=False)\n"
    assert "at least 1; at most 5" in result.stderr


def test_a_url_is_shown(survey):
    result = on_terminal([*COMMAND, "call", "sign_in"], cwd=survey, typed="y\n")
    assert "https://example.com/login" in result.stderr
    assert result.stdout == "accept\n"


def test_log_messages_go_to_stderr_and_verbose_adds_the_rest(survey):
    plain = invoke("call", "chatty", cwd=survey)
    assert (plain.stdout, plain.stderr) == ("done\n", "warning: careful\nclosed\n")
    verbose = spawn("call", "chatty", "-v", cwd=survey).stderr
    assert "debug: a detail" in verbose and "progress: 1/2 half" in verbose


def test_hooks_run_and_a_fault_in_a_tool_shows_its_traceback(survey):
    result = spawn("call", "late", cwd=survey)
    assert (result.returncode, result.stdout) == (1, "")
    assert "1 / 0" in result.stderr and "closed" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends itself a POSIX signal")
def test_ctrl_c_ends_a_stuck_call_and_the_hooks_still_run(survey):
    result = spawn("call", "stuck", cwd=survey)
    assert (result.returncode, result.stderr.split()) == (1, ["closed", "Aborted!"])


def test_a_write_that_must_be_a_task_is_followed_to_its_result(bank):
    write(bank, {"server.py": BANK.replace('"Pay {amount}?"', '"Pay {amount}?", task="required"')})
    result = spawn("call", "pay", "amount=5", "--yes", cwd=bank)
    assert (result.returncode, result.stdout, result.stderr) == (0, "paid 5\n", "")
    assert (bank / "paid.txt").read_text() == "5\n"
