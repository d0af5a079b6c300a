"""Finds files, and divides their content into records."""
