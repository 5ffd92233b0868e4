"""Holds the statistics, which take and give only numbers."""
