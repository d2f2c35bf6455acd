"""Finds when each buffer is live, and places it in a pool."""
