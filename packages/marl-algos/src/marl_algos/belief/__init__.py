"""One agent that cannot see the state, and a simulator that knows the exact belief about it."""
