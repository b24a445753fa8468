"""Fuzz masking: `python fuzz/masking.py -max_total_time=120`, with atheris installed.

In an argument, a mask never covers a character with which a command could begin, and all the rest
is kept. A provider's key is masked whatever stands before and after it. A record has no
short password that another argument repeats.
"""

import json
import re
import sys

import atheris

with atheris.instrument_imports(include=["mcptoolforge._secrets"]):
    from mcptoolforge._secrets.masking import Masker
    from mcptoolforge._secrets.names import SecretNames
    from mcptoolforge._secrets.records import RecordMasker
    from mcptoolforge._secrets.shapes import SecretKind, find_shapes

KEY = "ghp_" + "a1B2" * 9
# One byte stands for a whole token, or the fuzzer would seldom make a secret.
PIECES = [
    *" \n\t\"'\\=:@/;&|`$()<>{},-+.x7",
    *("password", "TOKEN", "--token", "api_key", "Bearer ", "curl -u ", "://", "Hunter-22x", "\\n"),
    *("-----BEGIN PRIVATE KEY-----", "-----END", "Ab1+" * 16, "4111", "1111", "eyJaaaaaaaa", KEY),
]
BEGINS_A_COMMAND = re.compile(r"[;&|`()<>\"']")
MASK = re.compile(r"\[(?:secret [0-9a-f]{8}|card [0-9]{4}|the (?:value of|secret in) [a-z ]+)\]")


def try_text(text):
    for start, end, kind in [*find_shapes(text), *SecretNames().find(text)]:
        secret = text[start:end]
        assert secret, text
        assert not BEGINS_A_COMMAND.search(secret), text
        assert kind in (SecretKind.CARD, SecretKind.PRIVATE_KEY) or secret.split() == [secret], text
    masked = Masker().arguments(text)
    assert BEGINS_A_COMMAND.findall(masked) == BEGINS_A_COMMAND.findall(text), text
    rest = iter(text)
    assert all(character in rest for character in MASK.sub("", masked)), text
    for mask in (Masker().arguments, Masker().question, Masker().output):
        assert KEY not in mask(f"{text} {KEY} {text}".replace(KEY, f" {KEY} ")), text
    masker = Masker()
    arguments = masker.arguments({"password": "kiwi7", "note": f"{text} kiwi7"})
    record = RecordMasker(masker.json_for_record(json.dumps(arguments)))
    question = record.quoting(masker.for_record(f"Save {arguments['note']!r}?"))
    assert "kiwi7" not in record.arguments + question, text


def try_bytes(data):
    try_text("".join(PIECES[byte % len(PIECES)] for byte in data[:64]))
    try_text(data.decode(errors="replace"))


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
