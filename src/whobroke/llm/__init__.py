"""Talks to language models. No other folder does."""
