"""Cuts a kernel's parallel axes into blocks."""
