"""Judges one workflow, by pure functions of its history and its stored state."""
