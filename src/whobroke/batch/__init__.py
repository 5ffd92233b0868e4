"""Runs commands on files and buckets: in one process, on every core, or on a cluster."""
