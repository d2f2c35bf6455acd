"""Named operations that are defined in Python, since no one rule can say what they are."""
