"""How one tool's calls are gated and recorded."""

from typing import NamedTuple, Protocol

from mcptoolforge._rules.rulebook import Rulebook
from mcptoolforge._writes.recorder import Recorder


class Reconciliation(Protocol):
    def watch(self) -> None: ...

    async def for_resend(self, claim_id: str) -> None: ...


class Policy(NamedTuple):
    tool: str
    scopes: tuple[str, ...]
    recorder: Recorder
    is_write: bool
    is_gated: bool
    is_idempotent: bool
    # The key of the confirmation among a round's questions.
    gate_id: str
    rulebook: Rulebook | None
    # For a tool that is not a write: whether each of its calls is recorded.
    is_audited: bool
    # None if the tool has no `reconcile`.
    reconciliation: Reconciliation | None
    # True for a write whose arguments a trusted tool may later give back, as an address book does.
    may_be_echoed: bool = False
    # The tool's other names that a stop may use, such as its name without the server's prefix.
    tool_names: tuple[str, ...] = ()

    @property
    def is_outbound(self) -> bool:
        return bool(self.rulebook and self.rulebook.setting.labels.outbound)

    @property
    def may_be_asked(self) -> bool:
        """Whether a call can be asked about or claimed, and so needs the store."""
        return self.is_write or bool(self.rulebook and self.rulebook.can_gate)
