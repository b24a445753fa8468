"""Rules for writes: what they are, where they come from, and what they decide about a call."""
