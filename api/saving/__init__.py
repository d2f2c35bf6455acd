"""The names by which pickles of format 1 call for a program."""
