"""The offer of a grant: a checkbox beside a question, by which a yes also covers later calls."""

import secrets
from typing import NamedTuple

from mcptoolforge._rules.kinds import Grant, seconds_in, spelled_out
from mcptoolforge._store.grants import NewGrant


class GrantOffer(NamedTuple):
    # A ticked checkbox counts only while the offer has the binding that it had when it was shown.
    binding: str
    # The checkbox's label, as plain text.
    text: str
    # What the claim stores if the checkbox was ticked.
    grant: NewGrant


def offer_of(binding: str, rule: Grant, tool: str) -> GrantOffer:
    calls = "call" if rule.calls == 1 else f"{rule.calls:,} calls"
    seconds = seconds_in(rule.within)
    text = f"Also allow my next {calls} of '{tool}' for {spelled_out(seconds)}, with any arguments"
    return GrantOffer(binding, text, NewGrant(secrets.token_hex(4), binding, rule.calls, seconds))
