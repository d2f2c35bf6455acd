"""Tests what one firing of a rule concludes, on values for its tensors."""
