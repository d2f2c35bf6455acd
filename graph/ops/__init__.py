"""The operations: each is one class, with its type rule, NumPy meaning and work."""
