"""A simulated system with a planted fault, recorded through the real OpenTelemetry SDK."""
