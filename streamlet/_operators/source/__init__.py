"""The source step: fetching on I/O threads, and decoding on the worker's."""
