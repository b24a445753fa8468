"""The masker of one call."""

from typing import TYPE_CHECKING

from mcptoolforge._calls.call import Call
from mcptoolforge._run.run import Run

if TYPE_CHECKING:
    from mcptoolforge._secrets.masking import Masker


def secret_names_of(run: Run) -> tuple[str, ...]:
    """The patterns under the key `secrets` of all the run's rules files."""
    return tuple(name for each in run.secret_names.values() for name in each)


def new_masker(call: Call) -> "Masker":
    """A masker that knows none of the secrets that the caller sent."""
    masker = masker_for(call.run, call.caller.identity, secret_names_of(call.run))
    return with_provider_tokens(masker, call)


def with_provider_tokens(masker: "Masker", call: Call) -> "Masker":
    """A call may get a token after its masker was made, and an API's error may quote that token."""
    if call.provider_tokens:
        masker.remember(call.provider_tokens)
    return masker


def masker_for(run: Run, caller: str, secret_names: tuple[str, ...]) -> "Masker":
    """A masker whose fingerprints belong to this caller.

    A yes is bound to its question's text, so the fingerprints must be the same on every replica.
    They are therefore keyed with the store's salt. The caller is part of the key too. Otherwise one
    caller could send every PIN, and compare the masks with the mask of another caller's PIN.
    """
    from mcptoolforge._secrets.masking import Masker

    def key() -> str | None:
        meta = run.store.database.meta if run.has_opened_store else None
        return meta.salt if meta else None

    return Masker(key, caller, secret_names)


def masker_of(call: Call) -> "Masker":
    """A masker that knows the secrets among the call's arguments and headers."""
    masker = new_masker(call)
    masker.remember_headers(call.headers)
    if call.tool and call.sent:
        call.tool.masked(call.sent, masker)
    else:
        masker.remember_named(call.params.get("arguments"))
    return masker
