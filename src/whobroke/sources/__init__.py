"""Fetches history from other tools and from buckets."""
