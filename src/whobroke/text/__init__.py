"""Reads the words, numbers, dates and ids of text in any language."""
