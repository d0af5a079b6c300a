"""Cooperative tasks, and the hosts that run them on the real clock or on a virtual one."""
