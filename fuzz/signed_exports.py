"""Fuzz `mcptoolforge verify`: `python fuzz/signed_exports.py`, with atheris.

A real export is edited. It then either fails with `ExportError`, or still holds the same events.
"""

import io
import json
import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["mcptoolforge._audit", "mcptoolforge._store.erasures"]):
    from mcptoolforge._audit import exports, lines

from mcptoolforge import MCPServer
from mcptoolforge.audit import AuditTrail
from mcptoolforge.testing import MCPTestClient

VALUES = [None, True, 0, 1, -1, 2**70, 1e999, 0.5, "", "\ud800", "head", "purged", "{", [], {}, [0]]


def real_export():
    server = MCPServer("shop")
    server.add_write(lambda who: "paid", "refund")
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store.db"
        with MCPTestClient(server, answers="accept", store=store) as client:
            for who in ("Ann", "Zo\xeb"):
                client.call_tool("refund", {"who": who})
            record = client.audit()[0]["id"]
        trail = AuditTrail("shop", store)
        trail.erase(record, by="me")
        return list(trail.events()), set(trail.public_keys())


LINES, KEYS = real_export()


def edited(data):
    chosen = atheris.FuzzedDataProvider(data)
    export = json.loads(json.dumps(LINES))
    for _ in range(chosen.ConsumeIntInRange(0, 2)):
        index = chosen.ConsumeIntInRange(0, len(export) - 1)
        line = export[index]
        fields = line["proof"] if chosen.ConsumeBool() and line.get("proof") else line
        if isinstance(fields, dict):
            fields[chosen.PickValueInList(list(fields))] = chosen.PickValueInList(VALUES)
        if "checksum" in line:
            export[index] = lines.with_checksum(line)
    if chosen.ConsumeBool():
        export = [chosen.PickValueInList(export) for _ in range(chosen.ConsumeIntInRange(0, 9))]
    whole = "".join(f"{lines.as_text(line)}\n" for line in export).encode()
    start = chosen.ConsumeIntInRange(0, len(whole))
    end = start + chosen.ConsumeIntInRange(0, 3)
    return whole[:start] + chosen.ConsumeBytes(len(data)) + whole[end:]


def try_bytes(data):
    for text in (data, edited(data)):
        try:
            list(exports.verify_files([("export", io.BytesIO(text))], KEYS))
        except exports.ExportError:
            continue
        texts = (each.strip("\ufeff") for each in text.decode().splitlines())
        found = [json.loads(each) for each in texts if each]
        assert [each for each in found if each["type"] == "event"] == LINES[1:-1]


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_bytes)
    atheris.Fuzz()
