"""How a tool is declared, and the steps that each call of a tool goes through."""
