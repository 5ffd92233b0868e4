"""Asks a model for suggestions, if the user wants that.

A model reads redacted text and suggests; it has no tools, and changes no verdict.
"""
