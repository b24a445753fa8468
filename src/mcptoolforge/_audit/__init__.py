"""What an auditor needs of the trail: a feed of events, exports that verify, and erasure."""
