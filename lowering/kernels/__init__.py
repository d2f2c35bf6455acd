"""Lowers one kernel of a plan to a routine."""
