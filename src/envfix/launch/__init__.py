"""Fixing a process's variables, and starting the user's job."""
