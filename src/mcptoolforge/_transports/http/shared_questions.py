"""Records which questions are open on any replica, so that only answers to them are stored."""

import asyncio
import hashlib

from mcptoolforge._protocol.jsonrpc import JSON, RequestId, encode
from mcptoolforge._store.records import Records

_KIND = "question"
# A program can answer before its question is recorded, so the record is read again after each
# pause.
_PAUSES = (0.05, 0.15, 0.4, 1.0, 2.0)
# Early answers wait in memory, so their number and their size are limited.
_MOST_EARLY = 256
_LARGEST_EARLY = 65_536


class OpenQuestions:
    def __init__(self, records: Records, seconds: float) -> None:
        self._records = records
        self._seconds = seconds
        self._early = 0

    async def add(self, session_id: str, request_id: RequestId) -> None:
        await self._records.add(_KIND, _key(session_id, request_id), {"answers": 0}, self._seconds)

    async def take(self, session_id: str, request_id: RequestId, answer_size: int) -> bool:
        """True for the first answer to a question that was asked."""
        key = _key(session_id, request_id)
        question = await self._records.get(_KIND, key)
        if question is None and answer_size <= _LARGEST_EARLY and self._early < _MOST_EARLY:
            question = await self._wait_for(key)
        if question is None or question["answers"]:
            return False
        question = await self._records.update(_KIND, key, _count_answer)
        return question is not None and question["answers"] == 1

    async def _wait_for(self, key: str) -> JSON | None:
        self._early += 1
        try:
            for pause in _PAUSES:
                await asyncio.sleep(pause)
                question = await self._records.get(_KIND, key)
                if question is not None:
                    return question
            return None
        finally:
            self._early -= 1


def _count_answer(question: JSON) -> None:
    question["answers"] += 1


def _key(session_id: str, request_id: RequestId) -> str:
    return hashlib.sha256(encode([session_id, request_id])).hexdigest()
