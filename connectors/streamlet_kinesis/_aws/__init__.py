"""What the source and the sink share: the client, its errors, and what a stream is like."""
