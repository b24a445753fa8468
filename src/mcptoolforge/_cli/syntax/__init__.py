"""The languages of hosts' configuration files: read, and edited in place."""
