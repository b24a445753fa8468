"""Rules for writes: what they are, where they come from, and what they decide of a call."""
