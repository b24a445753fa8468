"""The inbox: its page and API, and how people sign in to it."""
