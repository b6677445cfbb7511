"""Real wheels, venvs, indexes and libraries for the tests, kept small."""
