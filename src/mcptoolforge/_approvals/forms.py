"""What people and bots send to the inbox."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StringConstraints, ValidationError

from mcptoolforge._approvals.request import ID_PATTERN
from mcptoolforge._approvals.rows import RequestOrder
from mcptoolforge._approvals.states import Status
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import clipped
from mcptoolforge._questions.forms import LONGEST_NOTE

_Note = Annotated[str, StringConstraints(strip_whitespace=True, max_length=LONGEST_NOTE)]
_NO_NUL = "^[^\x00]*$"
_Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=_NO_NUL)
]
_Wanted = Literal[
    "waiting", "approved", "ran", "declined", "withdrawn", "expired", "stopped", "past", "all"
]
_Form = TypeVar("_Form", bound=BaseModel)


class InboxRefusedError(Exception):
    """A refusal, with a text for the person. `more` adds fields to the response's body."""

    def __init__(self, status: int, text: str, **more: object) -> None:
        super().__init__(text)
        self.status = status
        self.body: JSON = {"error": text, **more}


class _StrictForm(BaseModel):
    """An unknown field is refused, since its sender may believe that it had an effect."""

    model_config = ConfigDict(extra="forbid")


class Filters(_StrictForm):
    status: _Wanted = "waiting"
    tool: Annotated[str, Field(max_length=500, pattern=_NO_NUL)] = ""
    search: Annotated[str, Field(max_length=200)] = ""
    mine: bool = False
    can_decide: bool = False
    order: RequestOrder = RequestOrder.NEWEST
    cursor: Annotated[str, Field(pattern=rf"^([0-9]{{1,12}}\.[0-9]{{1,20}}~{ID_PATTERN})?$")] = ""
    limit: Annotated[int, Field(ge=1, le=200)] = 50

    @property
    def statuses(self) -> list[Status]:
        if self.status == "past":
            return [each for each in Status if each is not Status.WAITING]
        return [each for each in Status if self.status in ("all", each.shown)]

    @property
    def after(self) -> tuple[float, str] | None:
        time, _, request_id = self.cursor.partition("~")
        return (float(time), request_id) if self.cursor else None


class AnswerForm(_StrictForm):
    version: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    note: _Note | None = None
    # True if the person accepts the offered grant together with their yes.
    grant: StrictBool = False


class DecisionForm(AnswerForm):
    decision: Literal["approve", "decline", "withdraw"]


class SettlementForm(_StrictForm):
    happened: StrictBool
    note: _Note | None = None


class RevocationForm(_StrictForm):
    decision: Literal["revoke"]


class StopForm(_StrictForm):
    caller: _Name | None = None
    tool: _Name | None = None
    note: Annotated[_Note, Field(pattern=_NO_NUL)] | None = None


class ResumptionForm(_StrictForm):
    # The ids of the approved requests that the person was shown, and of those that must not run.
    seen: list[str]
    withdraw: list[str] = []


class PresenceForm(_StrictForm):
    tab: Literal["focused", "open", "closing"]
    awaits_news: StrictBool


def parsed(form: type[_Form], sent: bytes | JSON) -> _Form:
    try:
        if isinstance(sent, bytes):
            return form.model_validate_json(sent)
        return form.model_validate(sent)
    except ValidationError as error:
        problem = error.errors()[0]
        where = f"'{problem['loc'][0]}'" if problem["loc"] else "The body"
        if problem["type"] == "extra_forbidden":
            known = ", ".join(form.model_fields)
            text = f"{clipped(where, 100)} is not a field here, so nothing was done. Use: {known}."
            raise InboxRefusedError(400, text) from None
        raise InboxRefusedError(400, f"{where} is not valid: {problem['msg']}.") from None
