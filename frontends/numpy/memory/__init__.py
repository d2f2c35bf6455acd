"""Which traced arrays share their memory, as they would in NumPy."""
