"""Translations that all the front ends share."""
