"""Runs the service, which receives OTLP, serves the API and the pages, and schedules the ticks."""
