"""What is a secret, how it is masked, and the keys that encrypt what must be kept whole."""
