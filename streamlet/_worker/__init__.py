"""One worker: every step of the job, over its share of the splits and key groups."""
