"""Pickled programs of format 1 name this module."""

from saturant.program import unpickle as unpickle
