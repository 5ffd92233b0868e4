"""The jobs that keep a store: taking traces in, measuring and judging them, and tracking what is wrong."""
