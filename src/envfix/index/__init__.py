"""Package indexes: the user's configuration, PyTorch's wheel index, and uv."""
