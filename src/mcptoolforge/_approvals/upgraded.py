"""Requests that formats 1 and 2 stored. They have no fingerprint, so they are matched otherwise."""

import json

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._questions.journal import digest
from mcptoolforge._secrets.masking import MASK_PATTERN
from mcptoolforge._signatures.equality import comparable
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.wording.question import WordedQuestion

# Formats 1 and 2 stored every secret as this mask.
_MASK = "*" * 10


def is_for(request: YesRequest, subject: Subject) -> bool:
    """Whether an equal call made this request of the same caller and tool."""
    # A yes for one secret must not be used with another, so a masked argument matches nothing.
    if json.loads(request.about.arguments) == subject.prepared.sent:
        return True
    return not request.is_own and request.binding in _bindings_of_format_2(subject)


def _bindings_of_format_2(subject: Subject) -> list[str]:
    """The bindings that format 2 could have given this call.

    They are digests of the unmasked arguments. For an upstream's tool, format 2 filled in no
    defaults.
    """
    run, caller = subject.call.run, subject.call.caller.identity
    assert run.store.database.meta
    salt = run.store.database.meta.salt
    as_sent = {name: comparable(value) for name, value in subject.prepared.sent.items()}
    writes = ([run.name, subject.policy.tool, caller, e] for e in (subject.comparable, as_sent))
    return [digest(["approval", digest(write, salt), run.launch_digest], salt) for write in writes]


def covers(
    request: YesRequest, subject: Subject, question: str, answers: str | None, salt: str
) -> bool:
    """Whether the request's yes is for exactly this write. If not, people are asked again."""
    # Formats 1 and 2 worded the default question differently, but showed the same arguments.
    is_default = isinstance(question, WordedQuestion) and question.is_default
    if is_default and request.question.partition("\n")[0] == f"Run '{request.tool}'?":
        question = request.question
    if request.is_own:
        return request.question == question
    # Formats 1 and 2 did not store where a write goes, so a change of it could not be noticed.
    if subject.target.destination is not None:
        return False
    write = [subject.policy.tool, subject.prepared.sent, subject.comparable]
    # The digest covers the secrets themselves, so it is safe to accept the old form of their masks.
    questions = question, MASK_PATTERN.sub(_MASK, question)
    return any(request.about.bound == digest([*write, each, answers], salt) for each in questions)
