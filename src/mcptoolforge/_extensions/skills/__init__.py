"""Agent Skills, served as resources. Loaded by `add_skills`."""

import importlib.util

from mcptoolforge.errors import ConfigurationError

if importlib.util.find_spec("yaml") is None:
    raise ConfigurationError("Skills need the 'skills' extra. Install the package again with it.")
