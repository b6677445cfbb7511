"""Programs for the examined interpreter: Python 3.8, relative imports only, and nothing from the rest of envfix.

Each has a `main` that takes JSON arguments by keyword and returns a JSON object. `start.py` runs it.
"""
