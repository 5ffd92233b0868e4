"""Shows results as text, JSON and HTML."""
