"""The steps that pair the records of two keyed streams."""
