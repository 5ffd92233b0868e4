"""Reads what a span means in each convention. No other folder knows an attribute's name."""
