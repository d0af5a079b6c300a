"""Stages files, and publishes them when their checkpoint completes."""
