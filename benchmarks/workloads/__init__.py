"""The programs that are measured, with their inputs and peers."""
