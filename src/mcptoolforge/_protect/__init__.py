"""Hosts' configuration files, and the entries that `install` and `protect` put in them."""
