"""Holds one detector for each kind of trouble. A detector never looks for the cause."""
