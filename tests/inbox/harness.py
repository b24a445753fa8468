"""What the tests of the inbox, the local page and the card have in common."""

from pathlib import Path

DEPOT = Path(__file__).with_name("depot.py")


def done(folder, item):
    """The writes that the depot in this folder has made of one item."""
    ledger = folder / "ledger"
    lines = ledger.read_text("utf-8").splitlines() if ledger.exists() else []
    return [line for line in lines if line.endswith(f" {item}")]


def slip(page, text):
    """The request, unknown write or grant that has this text."""
    return page.locator(".slip").filter(has_text=text)


def button(within, name):
    """It is found only while it can be pressed, since a button that has just come is deaf."""
    return within.get_by_role("button", name=name, exact=True, disabled=False)
