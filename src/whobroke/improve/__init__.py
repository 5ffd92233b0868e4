"""Fixes: the gate before one, and the proof after it."""
