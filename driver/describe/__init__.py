"""Makes the report of a plan."""
