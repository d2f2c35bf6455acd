"""Finds types, attributes and values at which a rule fires."""
