"""The variables that a condition can read, and the functions that we add to standard CEL."""

from collections.abc import Callable

from mcptoolforge._rules.cel.functions import STANDARD_FUNCTIONS, Overload
from mcptoolforge._rules.conditions import ALL_PATHS, Facts
from mcptoolforge._rules.meaning.paths import inside
from mcptoolforge._rules.meaning.sql import only_reads
from mcptoolforge._secrets.key_files import is_key_file

CALLER_FIELDS = ("subject", "issuer", "scopes", "claims", "exposed")

# Each function returns plain Python data, and runs only if the condition uses its variable.
VARIABLES: dict[str, Callable[[Facts], object]] = {
    "args": lambda facts: facts.values,
    "tool": lambda facts: facts.tool,
    "caller": Facts.of_caller,
    ALL_PATHS: lambda facts: list(facts.all_paths),
}

FUNCTIONS: dict[str, list[Overload]] = {
    **STANDARD_FUNCTIONS,
    "inside": [Overload((str, str), inside, lambda path, folder: 10 + len(path) // 50)],
    "is_key_file": [Overload((str,), is_key_file, lambda path: 10 + len(path) // 5)],
    "only_reads": [Overload((str,), only_reads, len)],
}
