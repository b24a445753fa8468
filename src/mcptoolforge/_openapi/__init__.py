"""An OpenAPI description as tools. `mcptoolforge.openapi` has the public names."""

from importlib.util import find_spec

from mcptoolforge.errors import ConfigurationError

if not (find_spec("httpx2") and find_spec("yaml")):
    raise ConfigurationError(
        "OpenAPI needs the 'openapi' extra. Install the package again with it."
    )
