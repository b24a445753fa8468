"""The offer of a grant: a checkbox beside a question, by which a yes also covers later calls."""

import secrets
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mcptoolforge._protocol.values import one_line
from mcptoolforge._rules.bound import BoundRule
from mcptoolforge._rules.kinds import Grant, seconds_in, spelled_out
from mcptoolforge._rules.meaning.readings import TooMuchToReadError
from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._rules.scopes import Folders, GrantScope, Reach, folders_for, is_repository
from mcptoolforge._store.grants import NewGrant
from mcptoolforge._writes.subject import Subject


class GrantOffer(NamedTuple):
    # Identifies what the grant covers. A ticked checkbox counts only if the binding is the same as
    # when the offer was shown.
    binding: str
    # The checkbox's label, as plain text.
    text: str
    # What the claim stores if the checkbox was ticked.
    grant: NewGrant


class PossibleGrant(NamedTuple):
    """What one grant rule means for one call, if its condition holds."""

    rule: BoundRule
    offer: GrantOffer
    # A stored grant with any one of these bindings covers the call.
    bindings: list[str]


def possible_grants(
    subject: Subject, rulebook: Rulebook, name_of: Callable[..., str]
) -> Iterator[PossibleGrant]:
    """`name_of` makes a binding from its parts."""
    caller, launch = subject.call.caller.identity, subject.call.run.launch_digest
    # Accounts exist only over HTTP, where there is no launch, so the account takes the launch's
    # place.
    launch = subject.call.account or launch
    for rule, grant in rulebook.grants:
        terms = caller, launch, rule.author, grant.calls, seconds_in(grant.within)
        if rule.scope is None:
            binding = name_of("grant", rulebook.tool, *terms)
            yield PossibleGrant(rule, _offer_of_a_tool(binding, grant, rulebook.tool), [binding])
            continue
        # All the tools of the rule share the grant, but only within one server.
        shared = "grant", rule.tools, rule.described(), rulebook.setting.server, *terms
        covers, places = rule.scope.covers, list[object]([None])
        if rule.scope.reach is Reach.CALL:
            places = [[rulebook.tool, subject.comparable, subject.surroundings]]
        elif rule.scope.reach is Reach.FOLDER:
            folders = _folders_of(subject, rulebook, rule.scope)
            if folders is None:
                continue
            places = [str(each) for each in (folders.offered, *folders.covering)]
            what = "the repository " if is_repository(folders.offered) else ""
            covers += f" in {what}{one_line(str(folders.offered))}"
        bindings = [name_of(*shared, place) for place in places]
        yield PossibleGrant(rule, _scoped_offer(bindings[0], rule, grant, covers), bindings)


def _folders_of(subject: Subject, rulebook: Rulebook, scope: GrantScope) -> Folders | None:
    meaning = rulebook.meaning_of(subject.prepared.values, from_root=scope.relative_to_root)
    try:
        return folders_for(meaning.paths(scope.arguments or None), meaning.disk)
    except TooMuchToReadError:
        return None


def offer_of_a_site(site: NewGrant) -> GrantOffer:
    text = f"Also allow sending {site.covers} for {spelled_out(site.seconds)}"
    return GrantOffer(site.binding, text, site)


def _offer_of_a_tool(binding: str, grant: Grant, tool: str) -> GrantOffer:
    calls = "call" if grant.calls == 1 else f"{grant.calls:,} calls"
    seconds = seconds_in(grant.within)
    text = f"Also allow my next {calls} of '{tool}' for {spelled_out(seconds)}, with any arguments"
    return GrantOffer(binding, text, NewGrant(secrets.token_hex(4), binding, grant.calls, seconds))


def _scoped_offer(binding: str, rule: BoundRule, grant: Grant, covers: str) -> GrantOffer:
    assert rule.scope
    seconds, repeats = seconds_in(grant.within), rule.scope.reach is Reach.CALL
    limit = "1 call" if grant.calls == 1 else f"up to {grant.calls:,} calls"
    text = f"Also allow {covers} for {spelled_out(seconds)} ({limit}). {rule.scope.note}".strip()
    new = NewGrant(secrets.token_hex(4), binding, grant.calls, seconds, covers, repeats)
    return GrantOffer(binding, text, new)
