"""Tools: how one is declared, and the order that a call of it goes through."""
