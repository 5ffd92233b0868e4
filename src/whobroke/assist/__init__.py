"""The optional assistant. A model reads redacted text and suggests; it has no tools, and changes no verdict."""
