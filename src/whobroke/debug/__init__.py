"""Traces a breach to the component that caused it, and gathers the evidence."""
