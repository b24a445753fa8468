"""What `make demo-inbox` runs, with a person at each of its two sign-ins."""

import re
import subprocess
import sys

from inbox.harness import button, slip
from playwright.sync_api import expect
from support.project_cli import REPOSITORY


def test_finance_approves_what_support_has_asked(page, window):
    command = [sys.executable, REPOSITORY / "examples/orders/with_inbox.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            lines = (line for line in demo.stdout if "#key=" in line)
            finance, support = (re.search(r"http\S+", next(lines))[0] for _ in range(2))
            page.goto(finance)
            questions = ["Refund 124.24 to studio@example.com?", "Refund 180.00 on order 1001?"]
            expect(page.locator(".question")).to_have_text(questions)
            with window.new_page() as other:
                other.goto(support)
                expect(other.get_by_role("button", name="Withdraw")).to_have_count(2)
                button(slip(page, questions[0]), "Approve").click()
                result = slip(other, questions[0]).get_by_label("Result")
                expect(result).to_contain_text(re.compile(r"1005,\s*1006"))
        finally:
            demo.terminate()
