"""Parallel execution of chunks of work, in local processes or on a Dask cluster."""
