"""What a plan owes to which rule, worked out from the matches that saturation recorded."""
