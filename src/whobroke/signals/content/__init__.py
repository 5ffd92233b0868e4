"""Judges whether each output fits its own input.

It is learnt from the system's own text, with no model and no word list.
"""
