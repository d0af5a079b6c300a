"""CSV as a format: its syntax, its header and its cells."""
