"""Programs as files, and as pickles."""
