"""Turns what the engine has concluded into the report of `check`, and answers questions about it."""
