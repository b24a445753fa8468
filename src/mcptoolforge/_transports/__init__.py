"""The ways that messages reach a dispatcher."""
