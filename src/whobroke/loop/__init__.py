"""The tick, and what feeds it."""
