"""Tests rules against the promises of their rulesets, from their own text."""
