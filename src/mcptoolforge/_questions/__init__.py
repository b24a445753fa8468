"""Questions for the client: their forms, a call's journal of them, and its seal."""
