"""Reads bytes into spans. A file's format is told by its content, never by its name."""
