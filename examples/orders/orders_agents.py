"""The desk's agent. It asks OpenAI, with OPENAI_API_KEY, or the server at ORDERS_MODEL_URL."""

import os
from typing import Literal

from pydantic import BaseModel, Field

from mcptoolforge import agent


class Triage(BaseModel):
    urgency: Literal["low", "normal", "high"]
    topic: Literal["refund", "delivery", "product", "other"]
    summary: str = Field(max_length=300)


@agent(
    model=os.getenv("ORDERS_MODEL") or "gpt-4o-mini",
    base_url=os.getenv("ORDERS_MODEL_URL") or None,
    temperature=0.2,
)
async def triage(ticket: str, detailed: bool = False) -> Triage:
    """Sort a support ticket by urgency and topic.

    Its urgency is high only if someone is unsafe, has lost money, or cannot work.
    Sum it up in {{ "two or three sentences" if detailed else "one sentence" }}.

    <ticket>
    {{ ticket }}
    </ticket>

    ticket: The customer's message.
    detailed: Give a longer summary.
    """
