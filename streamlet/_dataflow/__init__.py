"""What flows between steps and between processes, and the queues that it flows through."""
