"""Requests that formats 1 and 2 stored. They have no fingerprint, so they are matched otherwise."""

import json
from typing import Any

from mcptoolforge._approvals.request import YesRequest
from mcptoolforge._questions.journal import digest
from mcptoolforge._secrets.masking import MASK_PATTERN
from mcptoolforge._writes.subject import Subject
from mcptoolforge._writes.wording.question import WordedQuestion

# Those formats stored every secret as this.
_MASK = "*" * 10


def is_for(request: YesRequest, subject: Subject) -> bool:
    """Whether an equal call made this request of the same caller and tool."""
    stored = json.loads(request.about.arguments)
    if request.is_own:
        # A yes for one secret must not be used with another, so a masked argument matches nothing.
        return bool(stored == subject.prepared.sent)
    return _may_be_equal(stored, subject.prepared.sent)


def _may_be_equal(stored: Any, sent: Any) -> bool:
    if isinstance(stored, dict) and isinstance(sent, dict):
        return stored.keys() == sent.keys() and all(_may_be_equal(stored[k], sent[k]) for k in sent)
    return bool(stored in (sent, _MASK))


def covers(
    request: YesRequest, subject: Subject, question: str, answers: str | None, salt: str
) -> bool:
    """Whether its yes is for exactly this write. If not, it is asked for again."""
    # Those formats worded the default question differently, but it showed the same arguments.
    is_default = isinstance(question, WordedQuestion) and question.is_default
    if is_default and request.question.partition("\n")[0] == f"Run '{request.tool}'?":
        question = request.question
    if request.is_own:
        return request.question == question
    # Those formats did not store where a write goes, so nobody can tell that this is unchanged.
    if subject.target.destination is not None:
        return False
    write = [subject.policy.tool, subject.prepared.sent, subject.comparable]
    # The digest holds the secrets themselves, so the old form of their masks is as good as the new.
    questions = question, MASK_PATTERN.sub(_MASK, question)
    return any(request.about.bound == digest([*write, each, answers], salt) for each in questions)
