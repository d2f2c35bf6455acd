"""Pickled programs name this module, so it is a part of their format."""

from saturant.runtime.formats.programs import unpickle as unpickle
