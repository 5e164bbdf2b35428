"""Timings beside peers. Each module runs alone: `python -m benchmarks.NAME`."""
