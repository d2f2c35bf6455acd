"""Work that has no kernel, and that Python runs between two stages."""
