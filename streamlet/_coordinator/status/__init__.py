"""Turns the workers' reports into a status. Nothing here does I/O or steers the job."""
