"""Keyed state and timers: what an operator sees of them, and how they are saved."""
