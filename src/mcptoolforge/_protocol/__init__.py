"""The protocol as data: JSON-RPC, revisions, content and outcomes. No I/O."""
