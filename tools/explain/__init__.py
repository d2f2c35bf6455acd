"""Questions about plans: what they cost by other measures, how they differ, and why."""
