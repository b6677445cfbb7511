"""Child programs that ask the driver and exercise the GPU, and the code that runs them under a deadline."""
