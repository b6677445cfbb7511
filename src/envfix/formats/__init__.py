"""Readers of file formats. They know nothing of GPUs or of what makes an environment healthy."""
