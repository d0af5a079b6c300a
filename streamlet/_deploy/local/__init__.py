"""Workers on the coordinator's machine: one in its process, or several in their own."""
