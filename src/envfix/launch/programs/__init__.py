"""Code that is copied into an environment, where it must run without envfix: Python 3.8 and its library only."""
