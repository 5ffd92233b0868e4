"""Defines plain data, settings and errors."""
