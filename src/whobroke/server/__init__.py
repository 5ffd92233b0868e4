"""The service: OTLP in, the API and pages out, and the clock that drives the loop."""
