"""Intents to an exact plan. Candidates are judged by the doctor's own checks, so the two cannot disagree."""
