"""The steps of a transaction: the only code that changes an environment."""
