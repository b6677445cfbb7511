"""Snapshot and Matrix to Findings. Pure: no disk, clock, network or `os.environ`."""
