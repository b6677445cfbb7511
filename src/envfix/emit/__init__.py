"""Fixes and plans as text for other programs."""
