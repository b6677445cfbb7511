"""Verifying a job of several ranks: how its envfix processes meet, and what they try together."""
