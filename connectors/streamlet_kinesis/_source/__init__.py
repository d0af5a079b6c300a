"""Lists a stream's shards, and reads each by polling or by fan-out."""
