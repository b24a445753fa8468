"""Masks the secrets in a call's arguments, starting with those that types and schemas declare."""

from typing import TYPE_CHECKING, Any

from mcptoolforge._protocol.exact_numbers import unwrapped
from mcptoolforge._protocol.jsonrpc import JSON
from mcptoolforge._protocol.values import canonical
from mcptoolforge._signatures.arguments import Arguments
from mcptoolforge._signatures.repairs import Place, parsed_if_json

if TYPE_CHECKING:
    from mcptoolforge._secrets.masking import Masker


def masked_arguments(
    arguments: Arguments, sent: JSON, masker: "Masker", keywords: JSON | None = None
) -> JSON:
    """The masked arguments, for the audit trail, the log and subscribers.

    `keywords` is the validated form of `sent`, if the caller has it already.
    """
    if arguments.has_secrets:
        declared = _only_validated(arguments, sent, masker, keywords)
    else:
        declared = with_declared_masked(sent, arguments.place, masker)
    masked: JSON = masker.arguments(unwrapped(declared, str))
    return masked


def masked_keywords(arguments: Arguments, keywords: JSON, masker: "Masker") -> JSON:
    """Every value that the function will get, defaults included, masked for use in a question."""
    masked: JSON = masker.arguments(_validated(arguments, keywords, masker))
    return masked


def _only_validated(
    arguments: Arguments, sent: JSON, masker: "Masker", keywords: JSON | None
) -> JSON:
    """Mask the secrets that types declare, by validating the arguments to find them.

    A secret can be sent under several names, and in malformed arguments it can be anywhere. So
    every value of an invalid call is masked. That call does not run, and nobody is asked about it.
    """
    if keywords is None:
        try:
            keywords = arguments.parse(sent)
        except Exception:  # A model's own validator may raise anything.
            return {name: masker.secret(value) for name, value in sent.items()}
    validated = _validated(arguments, keywords, masker)
    if not sent.keys() <= validated.keys():
        return validated  # Some arguments were sent under an alias.
    shown = {}
    for name, value in sent.items():
        is_nested = isinstance(value, dict | list) or isinstance(validated[name], dict | list)
        shown[name] = validated[name] if is_nested or masker.is_mask(validated[name]) else value
    return shown


def _validated(arguments: Arguments, keywords: JSON, masker: "Masker") -> JSON:
    plain = canonical(arguments.as_sent(keywords), mask=masker.secret)
    masked: JSON = with_declared_masked(plain, arguments.place, masker)
    return masked


def with_declared_masked(value: Any, place: Place, masker: "Masker") -> Any:
    """`value` with a mask wherever its schema declares a secret."""
    if place.is_secret:
        return masker.secret(value)
    if not place.nodes:
        return value
    if type(value) is list:
        return [with_declared_masked(item, place.child(i), masker) for i, item in enumerate(value)]
    if type(value) is dict:
        return {key: with_declared_masked(value[key], place.child(key), masker) for key in value}
    if type(value) is str and not place.takes(value) and place.types & {"object", "array"}:
        parsed = parsed_if_json(value)
        if isinstance(parsed, dict | list):
            return with_declared_masked(parsed, place, masker)
        # Nothing tells which part of this text was meant as the secret.
        if any(place.child(key).is_secret for key in (0, *place.declared)):
            return masker.secret(value)
    return value
