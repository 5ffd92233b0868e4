"""The only model client."""
