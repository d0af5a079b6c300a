"""Writes to a stream with PutRecords, each key in order."""
