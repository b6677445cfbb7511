"""Loading and querying the compatibility facts in `matrices/`."""
