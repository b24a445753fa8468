"""Puts masks in the place of secrets, in JSON data and in text.

A value is a secret by its type or schema, by its name (`names.py`), by the name of an object
around it (`enclosures.py`) or by its shape (`shapes.py`). What is masked depends on who reads it:

- `arguments` and `question` are read by a person who decides. Only the secret itself is masked.
- `for_record` masks more of those two, for the trail and logs, by which nobody decides.
- `output` is a result, an error or a log. Nothing in it will run, so more of it may be masked.
"""

import copy
import hmac
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from mcptoolforge._protocol.values import clipped
from mcptoolforge._secrets.configured import (
    SHORTEST_KEY,
    configured_keys,
    configured_names,
    configured_secrets,
    secrets_among,
    spellings_of,
)
from mcptoolforge._secrets.enclosures import Enclosure, enclosure_of
from mcptoolforge._secrets.names import SecretNames, is_option
from mcptoolforge._secrets.quotes import Quote, find_quotes, replace_quotes
from mcptoolforge._secrets.shapes import (
    SecretKind,
    SecretSpan,
    find_shapes,
    is_card,
    merged,
    names_another_number,
)
from mcptoolforge.errors import ToolValidationError

MASK_PATTERN = re.compile(r"\[(?:secret [0-9a-f]{8}|card [0-9]{4})\]")
# It stands for a key that was taken out of a result. It differs from an ordinary mask, so that a
# write which would put it in the key's place can be refused.
WITHHELD_PATTERN = re.compile(r"\[withheld (secret [0-9a-f]{8})\]")

_KEY_OF_PROCESS = os.urandom(32).hex()
# Masks are chosen by a value's name. A field that its enclosure makes a secret gets this name.
_NAME_OF_ANY_SECRET = "enclosed_secret"
# A shorter secret is found only where it stands alone, so that a PIN of 5000 is not found in 25000.
_UNMISTAKABLE = 8
# Each known secret costs one search of the text.
_MOST_KNOWN = 1000
# A text that is shorter than this cannot hold a secret's shape, or a name with a value.
_SHORTEST_WITH_SECRET = 6
# An identifier of up to this length never has a secret's shape, so most object keys need no search.
_LONGEST_PLAIN_KEY = 19
# Below this length, a secret would be found in any text.
_SHORTEST_REPEAT = 3
# A short secret that is neither a word nor a number is found even within a word: `-phunter2`.
_UNLIKE_A_WORD = re.compile(r"(?=.*[^\W\d_])(?=.*[\W\d_]).{5,}", re.DOTALL)
# The person who decides must see an amount, an address or a path, even if the caller also sends the
# same text as a secret.
_DIGITS = re.compile(r"[-+]?[0-9][0-9,. ]*")
_PLACE = re.compile(
    r"[^@\s]+@([\w-]+\.)+[a-z]{2,}|([a-z]+://|www\.|[~.]{0,2}/|[a-z]:\\).*",
    re.IGNORECASE | re.DOTALL,
)
_NAME_OF_A_REPEAT = re.compile(
    r"(?i:(?<![a-z])(?:pin|otp|cv[cv]|pass[a-z]*))(?![a-z])|Pin(?![a-z])"
)
_PROGRAM = re.compile(r"(?:^|[;&|(`\n])[ \t]*+([^\s;&|()`<>]++)")
_OUR_WORDS = re.compile(rf"{MASK_PATTERN.pattern}|\[the (?:value of|secret in) [\w. -]{{1,40}}\]")
NAME_OF_CODE = re.compile(r"(?i)command|cmd|script|sql|query|code|args|argv")
_MAY_BE_CODE = re.compile(r"[\s;&|<>`(]")
_NUMBER = re.compile(r"[0-9][0-9,]{0,40}(?:\.[0-9]{1,20})?")
_CONTINUES_BEFORE = re.compile(r"(?<!\\)[^\W_]$|[0-9][.,]$")
_CONTINUES_AFTER = re.compile(r"[^\W_]|[.,][0-9]")


class Mask(str):
    """The text that stands for a secret. It is never masked again."""


_NEVER_MASKED = (bool, Mask)
_NUMBERS = (int, float)


class Masker:
    """Masks secrets. One that it has found among arguments is masked in later text too."""

    def __init__(
        self,
        key: Callable[[], str | None] = lambda: None,
        caller: str = "",
        names: Sequence[str] | None = None,
    ) -> None:
        """Fingerprints depend on `caller` and on `key`, which may give None for a random key.

        `names` are patterns for more names of secrets. By default they are those of every rules
        file that this process has read.
        """
        self._key = key
        self._caller = caller
        self._names = SecretNames(configured_names() if names is None else tuple(names))
        self._hidden: set[str] = set()
        # The text of the arguments that is not masked.
        self._shown: set[str] = set()
        # Each secret that another argument repeats, with the words that stand for it there.
        self._repeated: dict[str, str] = {}
        # The secrets that another argument repeats and that only a record masks, with their words.
        self._shown_repeats: dict[str, str] = {}
        # The full text of each password that is only partly masked in the arguments. Its end is
        # shown because a command could begin there.
        self._partly_shown: set[str] = set()
        # This maps each spelling of a known secret to that secret. It is None when out of date.
        self._spellings: dict[str, str] | None = None

    def secret(self, value: Any) -> Any:
        """The mask for an argument that its type or schema declares to be a secret."""
        self.remember(_leaves(value))
        return self.mask(value)

    def mask(self, value: Any) -> Any:
        """The mask for JSON data. The data is not remembered."""
        if value is None or value == "" or isinstance(value, bool | Mask):
            return value
        return self._mask(value if isinstance(value, str) else json.dumps(value, sort_keys=True))

    def remember(self, secrets: Iterable[str]) -> None:
        self._hidden.update(filter(str.strip, secrets))
        self._spellings = None

    def remember_headers(self, headers: Mapping[str, str]) -> None:
        self.remember(secrets_among(headers.items(), self._names))

    def remember_named(self, data: Any) -> None:
        """Remember the values in JSON data whose names say that they are secrets. It is quick."""

        def note(text: str, name: str) -> str:
            start = self._names.start_of_secret(name, text)
            if start is not None:
                self.remember([text[start:]])
            return text

        self._walk(data, "", note)

    def only_for(self, data: Any) -> "Masker":
        """A copy that has forgotten each secret that is not in this JSON data."""
        narrowed = copy.copy(self)
        if len(self._hidden) <= _MOST_KNOWN:
            text = "\0".join(_leaves(data))
            narrowed._hidden = {secret for secret in self._hidden if secret in text}
            narrowed._spellings = None
        return narrowed

    @property
    def secrets(self) -> list[str]:
        """The text of each secret that this masker remembers."""
        return list(self._hidden)

    @staticmethod
    def is_mask(value: Any) -> bool:
        return isinstance(value, Mask)

    def arguments(self, data: Any) -> Any:
        """JSON data with its secrets masked. Where one is repeated, its argument is named."""
        self._spellings = None
        masked = self._walk(data, "", self._argument)
        return self._without_repeats(masked) if 0 < len(self._hidden) <= _MOST_KNOWN else masked

    def _without_repeats(self, masked: Any) -> Any:
        shown = "\0".join(self._shown)
        in_others = [e for e in sorted(self._hidden, key=lambda e: (-len(e), e)) if e in shown]
        if not in_others:
            return masked
        sources = _sources_of_masks(masked)
        for secret in in_others:
            words = sources.get(self._mask(secret), "[a secret of this call]")
            if len(secret) < _SHORTEST_REPEAT or _PLACE.fullmatch(secret):
                continue
            if len(secret) >= _UNMISTAKABLE and not _DIGITS.fullmatch(secret):
                self._repeated[secret] = words
            else:
                self._shown_repeats[secret] = words
        self._keep_amounts_and_programs(masked)
        repeated = [secret for secret in in_others if secret in self._repeated]
        if not repeated:
            return masked
        anywhere = re.compile("|".join(map(re.escape, repeated)))
        self._shown = {part for text in self._shown for part in anywhere.split(text)}

        def replaced(text: str, name: str) -> str:
            def words_for(match: re.Match[str]) -> str:
                if NAME_OF_CODE.search(name) and _MAY_BE_CODE.search(match[0]):
                    self._shown.add(match[0])
                    return match[0]
                return self._repeated[match[0]]

            return anywhere.sub(words_for, text)

        return self._walk(masked, "", replaced)

    def _keep_amounts_and_programs(self, masked: Any) -> None:
        """Stop masking a repeat that is also an amount or a program.

        A record must say what ran and how much was paid, even if the same text was sent as a
        password.
        """
        amounts: set[Decimal | None] = set()
        commands: list[str] = []

        def note(text: str, name: str) -> str:
            if NAME_OF_CODE.search(name):
                commands.append(text)
            if not _NAME_OF_A_REPEAT.search(name):
                amounts.add(_amount(text))
            return text

        self._walk(masked, "", note)
        amounts.discard(None)
        code = "\n".join(commands)
        programs = set(_PROGRAM.findall(code))
        for secret in list(self._shown_repeats):
            would_run = secret in programs or (_MAY_BE_CODE.search(secret) and secret in code)
            if would_run or _amount(secret) in amounts:
                del self._shown_repeats[secret]

    def for_record(self, data: Any) -> Any:
        """What `arguments` or `question` gave, without the short secrets that it repeats."""
        return self._walk(data, "", self._in_record) if self._shown_repeats else data

    def json_for_record(self, arguments: str) -> str:
        """As `for_record`, for arguments that are already written as JSON."""
        if not self._shown_repeats:
            return arguments
        return json.dumps(self.for_record(json.loads(arguments)))

    def _in_record(self, text: str, name: str) -> str:
        def is_repeat(quote: Quote) -> bool:
            start, end, secret = quote
            return bool(_UNLIKE_A_WORD.match(secret)) or not _is_part_of_a_word(text, start, end)

        searched = _OUR_WORDS.sub(lambda words: "\0" * len(words[0]), text)
        quotes = filter(is_repeat, find_quotes(searched, self._shown_repeats))
        return replace_quotes(
            text, (e._replace(piece=self._shown_repeats[e.piece]) for e in quotes)
        )

    def question(self, data: Any, name: str = "") -> Any:
        """A question's text, or JSON data in it, which may quote the arguments."""
        if len(self._hidden) > _MOST_KNOWN:
            raise ToolValidationError(
                f"This call holds more than {_MOST_KNOWN:,} secrets, which is too many to keep out "
                "of its question. Nothing was run. Make a smaller call."
            )
        return self._walk(data, name, self._in_question)

    def output(self, data: Any) -> Any:
        """The text or JSON data of a result, an error or a log."""
        return self._walk(data, "", self._in_output)

    def excerpt(self, text: str, length: int) -> str:
        """The start of `output(text)`, without the cost of masking all of it."""
        # The text is masked before it is cut, or the cut could leave half of a secret.
        margin = 4000 + 6 * max(map(len, self._hidden), default=0)
        return clipped(self._in_output(text[: length + margin], ""), length)

    def _walk(
        self,
        data: Any,
        name: str,
        mask: Callable[[str, str], str],
        outer: Enclosure | None = None,
        is_item: bool = False,
    ) -> Any:
        if isinstance(data, dict):
            return self._walk_object(data, mask, enclosure_of(name, is_item, outer, self._names))
        if isinstance(data, list):
            names = [name, *(each if is_option(each) else name for each in data)]
            return [
                self._walk(item, names[index], mask, outer, is_item=True)
                for index, item in enumerate(data)
            ]
        if isinstance(data, _NEVER_MASKED):
            return data
        if isinstance(data, str):
            masked = mask(text := str(data), name)
        elif isinstance(data, _NUMBERS):
            masked = self._number(text := str(data), name, mask)
        else:
            return data
        return data if masked == text else masked

    def _number(self, text: str, name: str, mask: Callable[[str, str], str]) -> str:
        """A number of JSON is an amount or an id, unless its name says that it is a secret."""
        is_secret = self._names.start_of_secret(name, text) is not None or "card" in name.lower()
        return mask(text, name if is_secret else "amount")

    def _walk_object(
        self, data: dict[Any, Any], mask: Callable[[str, str], str], enclosure: Enclosure | None
    ) -> dict[Any, Any]:
        # Headers and variables often come as {"name": "API_KEY", "value": "..."}.
        label = data.get("name", data.get("key"))
        masked: dict[Any, Any] = {}
        for key, item in data.items():
            name = label if key == "value" and isinstance(label, str) else str(key)
            if enclosure and enclosure.makes_secret(str(key), item):
                name = _NAME_OF_ANY_SECRET
            if isinstance(key, str) and (len(key) > _LONGEST_PLAIN_KEY or not key.isidentifier()):
                key = mask(key, "")
            if key in masked:  # Two cards may end in the same digits.
                key = f"{key} ({len(masked) + 1})"
                while key in masked or key in data:
                    key += "'"
            masked[key] = self._walk(item, name, mask, enclosure)
        return masked

    def _argument(self, text: str, name: str) -> str:
        spans = self._spans(text, name)
        if len(text) >= SHORTEST_KEY:
            spans += _find(text, configured_keys(self._names))
        if not spans:
            self._shown.add(text)
            return text
        spans = merged(spans)
        self._hidden.update(text[start:end] for start, end, _ in spans)
        self._shown.update(_between(text, spans))
        if spans[0].end - spans[0].start < len(text):
            whole = [*self._names.find(text, is_output=True), *self._names.find_phrases(text)]
            self._partly_shown.update({text[start:end] for start, end, _ in whole} - self._hidden)
        return self._with_masks(text, spans, {})

    def _in_question(self, text: str, name: str) -> str:
        # An amount that looks like a card is left alone here, as it is among the arguments.
        spans = [s for s in self._spans(text, name) if text[s.start : s.end] not in self._shown]
        known = self._known()
        spans += [*_find(text, known), *_find(text, configured_keys(self._names))]
        return self._with_masks(text, merged(spans), known, self._repeated)

    def _in_output(self, text: str, name: str) -> str:
        if len(self._hidden) > _MOST_KNOWN:
            return self._mask(text)
        known = self._known()
        spans = self._spans(text, name, is_output=True)
        spans += [*_find(text, known), *_find(text, configured_secrets(self._names))]
        if self._partly_shown:
            quotes = find_quotes(text, sorted(self._partly_shown))
            spans += [SecretSpan(start, end, SecretKind.PASSWORD) for start, end, _ in quotes]
        masked = self._with_masks(text, merged(spans), known)
        return self._in_record(masked, "") if self._shown_repeats else masked

    def _spans(self, text: str, name: str, *, is_output: bool = False) -> list[SecretSpan]:
        start = self._names.start_of_secret(name, text)
        if start is not None:
            return [SecretSpan(start, len(text), SecretKind.PASSWORD)]
        if len(text) < _SHORTEST_WITH_SECRET:
            return []
        spans = find_shapes(text, is_output=is_output)
        if spans and names_another_number(name):
            spans = [span for span in spans if span.kind is not SecretKind.CARD]
        return [*spans, *self._names.find(text, is_output=is_output)]

    def _known(self) -> dict[str, str]:
        """The spellings of the secrets to mask, except secrets that another argument shows.

        The caller chooses both arguments, and could otherwise hide an amount by also sending it as
        the password.
        """
        if self._spellings is None:
            self._spellings = {}
            shown = "\0".join(self._shown) if self._hidden else ""
            amounts = set(map(_amount, self._shown)) - {None} if self._hidden else set()
            for secret in sorted(self._hidden):
                if not (any(_find(shown, [secret])) or _amount(secret) in amounts):
                    self._spellings |= dict.fromkeys(spellings_of(secret), secret)
        return self._spellings

    def _with_masks(
        self,
        text: str,
        spans: list[SecretSpan],
        known: Mapping[str, str],
        words: Mapping[str, str] = {},
    ) -> str:
        """`words` has what stands for some of the secrets, in the place of a mask."""
        if not spans:
            return text
        secrets = (known.get(text[start:end], text[start:end]) for start, end, _ in spans)
        masks = [Mask(words.get(secret) or self._mask(secret)) for secret in secrets]
        if spans[0].end - spans[0].start == len(text):
            return masks[0]
        pairs = zip(_between(text, spans), [*masks, ""], strict=True)
        return "".join(plain + mask for plain, mask in pairs)

    def _mask(self, secret: str) -> Mask:
        if is_card(secret):
            return Mask(f"[card {re.sub('[ -]', '', secret)[-4:]}]")
        key = (self._key() or _KEY_OF_PROCESS).encode()
        digest = hmac.digest(key, json.dumps(["mask", self._caller, secret]).encode(), "sha256")
        return Mask(f"[secret {digest[:4].hex()}]")


def masked_note(note: str | None) -> str | None:
    """A person's note goes to the trail and to callers, and may quote a key that has leaked."""
    return str(Masker().output(note)) if note else None


def as_withheld(mask: str) -> str:
    return mask.replace("[", "[withheld ")


def with_ordinary_masks(text: str) -> str:
    """A withheld key then looks as it does in an argument, so a diff shows no false change."""
    return WITHHELD_PATTERN.sub(r"[\1]", text)


def _sources_of_masks(masked: Any, name: str = "") -> dict[str, str]:
    """For each mask in JSON data, words that say which argument has it."""
    if isinstance(masked, str):
        # A caller can choose a name, so it must not pass for our own words.
        name = re.sub(r"[^\w.-]", "_", name[-40:]) or "another argument"
        words = f"[the value of {name}]" if isinstance(masked, Mask) else f"[the secret in {name}]"
        return dict.fromkeys(MASK_PATTERN.findall(masked), words)
    sources: dict[str, str] = {}
    if isinstance(masked, dict):
        for key, item in masked.items():
            sources |= _sources_of_masks(item, f"{name}.{key}" if name else str(key))
    elif isinstance(masked, list):
        for item in masked:
            sources |= _sources_of_masks(item, name)
    return sources


def _find(text: str, secrets: Iterable[str]) -> Iterator[SecretSpan]:
    for secret in secrets:
        start = text.find(secret)
        while start >= 0:
            end = start + len(secret)
            may_be_part = len(secret) < _UNMISTAKABLE or secret.isdigit()
            if not (may_be_part and _is_part_of_a_word(text, start, end)):
                yield SecretSpan(start, end, SecretKind.PASSWORD)
            start = text.find(secret, end)


def _is_part_of_a_word(text: str, start: int, end: int) -> bool:
    before = text[max(start - 2, 0) : start]
    is_continued = not before.endswith("\n") and _CONTINUES_BEFORE.search(before)
    return bool(is_continued or _CONTINUES_AFTER.match(text, end))


def _between(text: str, spans: list[SecretSpan]) -> list[str]:
    """The text before, between and after the spans."""
    starts = [0, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _amount(text: str) -> Decimal | None:
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None


def _leaves(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _leaves(item)
    elif data is not None and not isinstance(data, bool | Mask):
        yield str(data)
