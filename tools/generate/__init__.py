"""Draws random arrays and programs."""
