"""Frozen values and their JSON form."""
