"""Turns runs into numbers."""
