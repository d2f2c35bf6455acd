"""What else a plan could have been, and why a rule did not fire."""
