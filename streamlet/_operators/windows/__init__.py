"""The steps that fold records in event-time windows."""
