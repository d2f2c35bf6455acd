"""The phases of scatters and sorts."""
