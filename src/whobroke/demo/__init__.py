"""Simulates systems with a planted fault, and records them through the real OpenTelemetry SDK."""
