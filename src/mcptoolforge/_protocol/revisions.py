"""What each revision of the protocol has. Version strings appear nowhere else."""

from dataclasses import dataclass

META_VERSION = "io.modelcontextprotocol/protocolVersion"
META_CLIENT = "io.modelcontextprotocol/clientInfo"
META_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
META_LOG_LEVEL = "io.modelcontextprotocol/logLevel"
META_SERVER = "io.modelcontextprotocol/serverInfo"
META_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
SKILLS_EXTENSION = "io.modelcontextprotocol/skills"

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# The methods that run user code, and the parameter that names what they run.
TARGET_PARAM = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}

LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")
_COMMON = frozenset({*TARGET_PARAM, *LISTS, "completion/complete"})
_HANDSHAKE = _COMMON | {
    "initialize",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
}
_STATELESS = _COMMON | {"server/discover", "subscriptions/listen"}


@dataclass(frozen=True, eq=False)
class Revision:
    version: str
    stateless: bool = False
    methods: frozenset[str] = _HANDSHAKE
    batches: bool = False
    # An error may be sent for a message whose id could not be read.
    anonymous_errors: bool = True
    # An event stream opens with an empty event, from which a client can resume.
    primed_streams: bool = True
    resource_not_found: int = -32002
    # Fields, kinds of content and kinds of question that later revisions added.
    lacks: frozenset[str] = frozenset()

    def code_for(self, code: int) -> int:
        """The error code to send in this revision.

        The stateless revision forbids the codes that it has retired or reserved.
        """
        if code == -32002:
            return self.resource_not_found
        return -32603 if self.stateless and -32099 <= code < -32022 else code


_NEW_IN_2026_07 = frozenset({"ttlMs", "cacheScope", "extensions"})
_NEW_IN_2025_11 = _NEW_IN_2026_07 | {"icons", "websiteUrl", "url question", "multiple choice"}
_NEW_IN_2025_06 = _NEW_IN_2025_11 | {
    "title",
    "outputSchema",
    "structuredContent",
    "resource_link",
    "form question",
}
_NEW_IN_2025_03 = _NEW_IN_2025_06 | {"audio", "annotations", "completions"}

REVISIONS = {
    revision.version: revision
    for revision in (
        Revision("2026-07-28", stateless=True, methods=_STATELESS, resource_not_found=-32602),
        Revision("2025-11-25", lacks=_NEW_IN_2026_07),
        Revision("2025-06-18", lacks=_NEW_IN_2025_11, anonymous_errors=False, primed_streams=False),
        Revision(
            "2025-03-26",
            lacks=_NEW_IN_2025_06,
            batches=True,
            anonymous_errors=False,
            primed_streams=False,
        ),
        Revision("2024-11-05", lacks=_NEW_IN_2025_03, anonymous_errors=False, primed_streams=False),
    )
}
NEWEST = next(iter(REVISIONS.values()))
NEWEST_HANDSHAKE = next(revision for revision in REVISIONS.values() if not revision.stateless)
