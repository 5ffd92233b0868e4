"""Benchmarks. Run each from the repository root, as `python -m benchmarks.NAME`."""

import gc

gc.set_threshold(200_000)  # As the commands do. Runs are many, long-lived and free of cycles.
