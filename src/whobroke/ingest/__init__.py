"""Turns files into runs. `formats` reads bytes into spans, `dialects` reads a span, and the rest builds runs."""
