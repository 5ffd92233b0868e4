"""Keeps a store up to date: it takes traces in, measures and judges them, and tracks what is wrong."""
