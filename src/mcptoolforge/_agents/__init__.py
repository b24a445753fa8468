"""Functions whose docstring is a prompt, and whose result comes from a language model."""
