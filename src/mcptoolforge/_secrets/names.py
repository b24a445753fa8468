"""Finds the secrets that their names give away: in data, and in text such as `PASSWORD=x`."""

import enum
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from mcptoolforge._secrets.shapes import HARMLESS, SecretKind, SecretSpan


class _Meaning(enum.Enum):
    """What a name says of its value."""

    ORDINARY = enum.auto()
    SECRET = enum.auto()
    # The name has other uses: `token` may be a currency. The value must look like a key.
    MAYBE_KEY = enum.auto()
    # `pin` may be a pin of a circuit board. The value must be three digits or more.
    MAYBE_CODE = enum.auto()
    # `secrets` may be a list of their names, so only the objects under that name hold any.
    ONLY_IN_AN_OBJECT = enum.auto()


_LONGEST_NAME = 80
# These patterns are for a name in lower case, with `_` between its words. Only its end counts, so
# `password_file`, `secret_name` and `max_tokens` are ordinary.
_MEANINGS = {
    _Meaning.SECRET: re.compile(
        r"(?:pass_?(?:word|phrase|code)s?|passwd|_pwd|secret|secret_?(?:value|string|key_base)"
        r"|(?:api|secret|private|access|signing|encryption|master|auth|licen[cs]e)_?keys?"
        r"|(?:access|refresh|auth|api|bearer|session|bot|id)_?token|authorization"
        r"|(?:^|_)(?:cvv|cvc)2?|card_?number|mnemonic|seed_phrase)$"
    ),
    _Meaning.ORDINARY: re.compile(
        r"(?:^|_)(?:page|paging|pagination|next|prev|previous|continuation|cursor|sync|resume"
        r"|progress|idempotency|stop|eos|bos|pad|from|to|public|publishable|primary|foreign|sort"
        r"|partition|cache|project|issue|object|row)_(?:token|key)$"
    ),
    _Meaning.MAYBE_KEY: re.compile(
        r"(?:token|(?:^|_)(?:pass|pwd|pw|auth|credentials?|cookie|jwt|sig)"
        r"|(?:account|subscription|client|app|service|session)_key)$"
    ),
    _Meaning.MAYBE_CODE: re.compile(r"(?:^|_)(?:pin|otp|totp|pin_code|security_code)$"),
    _Meaning.ONLY_IN_AN_OBJECT: re.compile(r"secrets$"),
}
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_PATH = re.compile(
    r"(?:~|\.{1,2}|/(?:home|root|etc|var|run|tmp|usr|opt|mnt|srv|Users|Volumes|Library))/"
    r"|[A-Za-z]:\\"
)
# A value is not a key if it may be a path, a URL, a file's name or a blockchain address.
_NOT_A_KEY = re.compile(r"/[a-z.]|https?://|[\w.-]{1,99}\.(?:json|pem|txt)$|0x[0-9a-fA-F]{40}$")
_WORDS = re.compile(r"[A-Z_.]++|(?:[A-Z]?[a-z]++|[_. -])++")
_NAME_IN_CODE = re.compile(
    r"[a-z]{2,15}(?:_[a-z]{2,15}){1,9}|[A-Z]{2,15}(?:_[A-Z]{2,15}){1,9}"
    r"|[A-Za-z_.]{1,99}(?:Error|Exception)"
)
# These match a name that is made of words, such as `S3_SECRET` or `apiKey`. The random parts of a
# key do not match.
_WORD = r"(?:[a-z]{1,20}+|[A-Z]{1,20}+)"
_IDENTIFIER = (
    rf"_{{0,2}}(?:(?:{_WORD}[0-9]{{0,3}}+_){{0,9}}{_WORD}(?:(?<=_[vV])[0-9]|[0-9](?=[.:])|_[0-9])?"
    r"|[a-z]{0,20}+(?:[A-Z][a-z]{2,20}+){1,9}+)"
)
_DOTTED_NAME = re.compile(rf"(?>{_IDENTIFIER}(?:\.|::)){{1,9}}{_IDENTIFIER}")
# A passphrase may be words with dots too, so a dotted name needs one of these signs of code.
_SIGN_OF_CODE = re.compile(r"_|::|[a-z][A-Z]|(?i:secret|key|token|password)s?$")
_USUAL_OBJECT = re.compile(r"(?:self|this|cls|settings|config|args|os|process\.env|var)\.")
SUBSTITUTION = re.compile(r"\$\([\w/.-]{1,99}[ )]|`[\w/.-]{1,99} [^`]{0,999}`")
_SCHEME = re.compile(r"(?:bearer|basic|token|bot|apikey|digest) +", re.IGNORECASE)

# A name, and what stands between it and its value: a sign, or a space after `--name` or before a
# string of SQL.
_ASSIGNMENT = re.compile(
    rf"(?<![\w-])(?P<name>(?P<option>--)?[\w-]{{2,{_LONGEST_NAME}}}+)"
    r"(?:(?:\\?[\"'])?(?P<sign>[ \t]{0,40}+(?:=>|:=|=(?!=)|:(?![:/]))[ \t]{0,40}+)| (?=')"
    r"|(?(option) |(?!)))",
    re.ASCII,
)
_OPENING = re.compile(rf"(?P<quote>\\?[\"'])?(?:{_SCHEME.pattern})?", re.IGNORECASE)
_HARMLESS_VALUE = re.compile(rf"(?:{HARMLESS}|[/#])*+")
_ANY_VALUE = {
    None: re.compile(r"(?:[^\s\"'\\,;&)}\]]|[,;&)}\]](?![\s\"',)}\]]|$|[\w-]{1,40}=))*+"),
    '"': re.compile(r'(?:[^"\\\n]|\\.)*+'),
    "'": re.compile(r"(?:[^'\\\n]|\\.)*+"),
    '\\"': re.compile(r'[^"\\\n]*+'),
    "\\'": re.compile(r"[^'\\\n]*+"),
}
_LINE_WITH_WORDS = re.compile(
    r"^[-+]?[ \t]{0,40}+([\w-]{2,80}+)(?:=|: )(\w[\w!.-]*+(?: \w[\w!.-]*+)++)\r?$", re.MULTILINE
)
_PLACEHOLDER = re.compile(r"[$%]?[({<\[]|\$[A-Z_]+$|\*+$|(?:none|null|nil|true|false)$", re.I)
_VARIABLE = re.compile(r"\$\{?(\w++)")
# After a long value that is no secret, names are looked for only in this many of its last
# characters. Otherwise `token=token=...` would be read once for each name in it.
_REREAD = 200


class SecretNames(NamedTuple):
    # The patterns under `secrets` in rules files. A pattern with a leading `!` marks a name as not
    # secret.
    patterns: tuple[str, ...] = ()

    def start_of_secret(self, name: str, value: str) -> int | None:
        """Where the secret begins in a value of that name: after `Bearer `, for example."""
        meaning = _meaning_of(name[-_LONGEST_NAME:], self.patterns)
        # The person who decides must see a command, whatever name the caller has put it under.
        if meaning is _Meaning.ORDINARY or SUBSTITUTION.search(value):
            return None
        scheme = _SCHEME.match(value)
        start = scheme.end() if scheme else 0
        return start if _fits(meaning, value[start:]) else None

    def always_means_secret(self, name: str) -> bool:
        return _meaning_of(name[-_LONGEST_NAME:], self.patterns) is _Meaning.SECRET

    def may_hold_secrets(self, name: str) -> bool:
        """Whether an object or a list with this name may have secrets under other names."""
        meaning = _meaning_of(name[-_LONGEST_NAME:], self.patterns)
        return meaning in (_Meaning.SECRET, _Meaning.ONLY_IN_AN_OBJECT)

    def find(self, text: str, *, is_output: bool = False) -> Iterator[SecretSpan]:
        """The values of `NAME=value`, `"name": "value"`, `--name value` and their like.

        In text that may run, a value ends at the first character that could begin something else.
        Output does not run, so with `is_output` it ends only at its closing quote or a space.
        """
        used = set() if is_output or "$" not in text else set(_VARIABLE.findall(text))
        read_until = 0
        for assignment in _ASSIGNMENT.finditer(text):
            name = assignment["name"]
            meaning = _meaning_of(name, self.patterns)
            if meaning is _Meaning.ORDINARY or assignment.start() < read_until:
                continue
            opening = _OPENING.match(text, assignment.end())
            assert opening
            pattern = _ANY_VALUE[opening["quote"]] if is_output else _HARMLESS_VALUE
            value = pattern.match(text, opening.end())
            assert value
            read_until = value.end() - _REREAD
            if _PLACEHOLDER.match(value[0]) or not _fits(meaning, value[0]):
                continue
            # In `PASSWORD=reboot; $PASSWORD`, the value is what will run.
            is_quoted = bool(opening[0])
            may_be_code = name in used or not (is_quoted or _is_setting(assignment, value))
            if may_be_code and not _is_key_among_words(value):
                continue
            if not is_quoted and _is_dotted_name(value[0], may_be_code=may_be_code):
                continue
            read_until = value.end()
            yield SecretSpan(*value.span(), SecretKind.PASSWORD)

    def find_phrases(self, text: str) -> Iterator[SecretSpan]:
        """Values of several words with no quotes around them, as a file of settings has them."""
        for line in _LINE_WITH_WORDS.finditer(text):
            # A name such as `Password` may begin a sentence, so it is skipped.
            if not line[1].istitle() and self.always_means_secret(line[1]):
                yield SecretSpan(*line.span(2), SecretKind.PASSWORD)


def _is_setting(assignment: re.Match[str], value: re.Match[str]) -> bool:
    """Whether an unquoted value is set as in a file of settings, and not as in code or prose."""
    text = assignment.string
    after = text[value.end() : value.end() + 1]
    if assignment["sign"] == "=":
        return after not in (",", ")") and _ends_plainly(value)
    before = text[max(assignment.start() - 40, 0) : assignment.start()]
    is_whole_line = not before.rpartition("\n")[2].strip(" \t+-") and after in ("", "\r", "\n")
    # In `password: str` and `password: SecretStr`, the value is a type.
    is_type = value[0] in ("str", "string", "bytes", "bool") or value[0].endswith(("Str", "String"))
    return is_whole_line and assignment["sign"] == ": " and not is_type


def _is_key_among_words(value: re.Match[str]) -> bool:
    """False for the prose in `not a valid JWT: bad_signature: ...` or `token: ExpiredError.`."""
    text = value[0].rstrip(":.!?")
    return looks_like_key(text) and _ends_plainly(value) and not _NAME_IN_CODE.fullmatch(text)


def _is_dotted_name(text: str, *, may_be_code: bool) -> bool:
    """Whether a value such as `settings.SECRET` only says where the secret is."""
    has_sign = _USUAL_OBJECT.match(text) or (may_be_code and _SIGN_OF_CODE.search(text))
    return bool(has_sign and _DOTTED_NAME.fullmatch(text.rstrip(":!")))


def _ends_plainly(value: re.Match[str]) -> bool:
    """False for the start of a call or an index, as in `token = sha256(data)`."""
    is_code = re.match(
        r"[A-Za-z_](?:[\w.]|::|->){0,200}+[(\[]", value.string[value.start() : value.start() + 202]
    )
    return not is_code


def _fits(meaning: _Meaning, value: str) -> bool:
    if _PATH.match(value):  # The secret is in that file, and the person must see which file it is.
        return False
    if meaning is _Meaning.ONLY_IN_AN_OBJECT:
        return False
    if meaning is _Meaning.MAYBE_CODE:
        return len(value) >= 3 and value.isdigit()
    return looks_like_key(value) if meaning is _Meaning.MAYBE_KEY else bool(value)


def is_option(word: object) -> bool:
    """Whether the next word of a command line may be this one's value."""
    return isinstance(word, str) and word.startswith("--") and "=" not in word


def looks_like_key(value: str) -> bool:
    """False for a short value, a path, and a few plain words."""
    if len(value) < 7 or _NOT_A_KEY.match(value):
        return False
    return len(value) >= 24 or not _WORDS.fullmatch(value)


@lru_cache(4096)
def _meaning_of(name: str, patterns: tuple[str, ...]) -> _Meaning:
    matching = [p for p in patterns if fnmatchcase(name.lstrip("-").lower(), p.lstrip("!").lower())]
    if name == "PWD" or any(pattern.startswith("!") for pattern in matching):
        return _Meaning.ORDINARY
    if matching:
        return _Meaning.SECRET
    words = _WORD_BREAK.sub("_", name).strip("_").lower()
    for meaning, pattern in _MEANINGS.items():
        if pattern.search(words):
            return meaning
    # Among environment variables, `STRIPE_KEY` is a secret. Among arguments, `config_key` is not.
    is_variable = name.isupper() and words.endswith(("_key", "_keys"))
    return _Meaning.MAYBE_KEY if is_variable else _Meaning.ORDINARY
