"""Keeps everything in SQLite. All SQL is here."""
