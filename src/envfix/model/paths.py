"""A path as callers may give it."""

import os

PathLike = str | os.PathLike[str]
