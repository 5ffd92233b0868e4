"""Plain data, settings and errors."""
