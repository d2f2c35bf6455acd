"""Orders the calls of routines, and groups them into launches."""
