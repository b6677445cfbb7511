"""Logs and pasted reports: the facts that they state, and the symptoms that they show."""
