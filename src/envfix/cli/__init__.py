"""Commands and their rendering, nothing else."""
