"""A docstring as the template of a prompt."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from mcptoolforge._agents.config import missing_extra
from mcptoolforge._protocol.values import canonical
from mcptoolforge._signatures.callables import UnservableError
from mcptoolforge._signatures.docstrings import split_docstring


class Template:
    def __init__(self, docstring: str | None, parameters: Collection[str]) -> None:
        try:
            import jinja2.meta
        except ImportError as error:
            raise missing_extra(error) from error

        self.text = split_docstring(docstring, parameters)[0]
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
        # A parameter may be called `range` or `namespace`, as one of Jinja's own names is.
        for name in parameters:
            environment.globals.pop(name, None)
        try:
            self._used = jinja2.meta.find_undeclared_variables(environment.parse(self.text))
            self._compiled = environment.from_string(self.text)
        except jinja2.TemplateSyntaxError as error:
            line = self.text.split("\n")[error.lineno - 1].strip()
            raise UnservableError(
                f"its docstring is not a Jinja2 template at {line!r}: {error.message}"
            ) from None
        if unknown := sorted(self._used.difference(parameters)):
            raise UnservableError(
                f"its docstring uses the variable '{unknown[0]}', which is not among its "
                f"parameters ({', '.join(parameters) or 'there are none'}); add the parameter, "
                "or put {% raw %} around text that is meant literally"
            )

    def render(self, values: Mapping[str, Any], arguments: Collection[str]) -> str:
        """Render the prompt.

        Any of the `arguments` that the template does not use is added at the end.
        """
        prompt = self._compiled.render(values).strip()
        unused = [
            f"{name}: {json.dumps(canonical(values[name]), ensure_ascii=False)}"
            for name in arguments
            if name not in self._used
        ]
        return "\n".join([prompt, "", *unused]) if unused else prompt
