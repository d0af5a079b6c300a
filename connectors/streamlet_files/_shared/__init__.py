"""What reading and writing files have in common."""
