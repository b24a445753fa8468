"""A pattern in rules or scopes that matches no known tool."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from mcptoolforge._catalog.health import PER_PERSON
from mcptoolforge._catalog.registry import Registry
from mcptoolforge._signatures.problems import suggestion
from mcptoolforge.errors import ConfigurationError


class UnmatchedPattern(NamedTuple):
    pattern: str
    # Where the pattern was written, for messages.
    place: str
    names: Collection[str]
    # The server whose tools the pattern is for, and the prefixes that their names may have in it.
    registry: Registry
    starts: tuple[str, ...] = ("",)

    @property
    def _no_match(self) -> str:
        return f"The {self.place} cannot be used: no tool matches '{self.pattern}'"

    @property
    def problem(self) -> str:
        return self._no_match + (suggestion(self.pattern, self.names) or ".")

    def refuse_needless_prefix(self) -> None:
        """Raise if the pattern gives a prefix to a gateway's only upstream, which has none.

        Where people have their own accounts, no list is complete, so no other check refuses it.
        """
        down = self.registry.prefixes_of_down_upstreams()
        for start in self.starts:
            for prefix, name in _only_upstreams_with_accounts(self.registry, start):
                spellings = f"{re.escape(name)}|{re.sub('[^A-Za-z0-9]', '_', name)}"
                wrong = re.match(rf"{re.escape(prefix)}(?:{spellings})(?:_|(?=\*))", self.pattern)
                longer = tuple(start + each for each in down if len(start + each) > len(prefix))
                if wrong and not self.pattern.startswith(longer):
                    raise ConfigurationError(
                        f"{self._no_match}. The tools of '{name}' do not get its name as a prefix, "
                        f"since it is the only upstream. Write "
                        f"'{prefix}{self.pattern[wrong.end() :]}'. If the upstream itself begins "
                        "their names so, give its entry another name."
                    )


def _only_upstreams_with_accounts(registry: Registry, start: str) -> Iterator[tuple[str, str]]:
    """Each as the prefix that mounts give its tools, and its name."""
    if relay := registry.relay:
        for name, prefix in relay.prefixes().items():
            if not prefix and relay.health().get(name) == PER_PERSON:
                yield start, name
    for mount in registry.children:
        prefix = mount.prefix and f"{mount.prefix}_"
        yield from _only_upstreams_with_accounts(mount.child, start + prefix)
