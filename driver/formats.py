"""The weight formats that the rule files declare, as a table that a front end can be handed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from saturant.driver.options import CHOICES, Options, StrPath
from saturant.graph.errors import OptionError, suggest
from saturant.graph.formats import WeightFormat

if TYPE_CHECKING:
    from saturant.engine.language.formats import DeclaredFormat
    from saturant.frontends.numpy.formats import Quantiser


class Formats(Mapping[str, WeightFormat]):
    """By name, such as "q4_k": the built-in ones and those of `rules`, which is text by file.

    No rule is read until the table is.
    """

    def __init__(self, rules: Mapping[str, str]) -> None:
        self.rules = rules

    @cached_property
    def _declared(self) -> Mapping[str, DeclaredFormat]:
        from saturant.engine.language.rulebook import builtin_rules

        return builtin_rules().extended(self.rules).formats

    def __getitem__(self, name: str) -> WeightFormat:
        return self._declared[name].format

    def __iter__(self) -> Iterator[str]:
        return iter(self._declared)

    def __len__(self) -> int:
        return len(self._declared)

    def of_precision(self, precision: str) -> WeightFormat:
        """The one that a precision quantises weights to."""
        if precision not in self:
            usable = (name for name, x in self.items() if x.encoder)
            choices = list(dict.fromkeys([*CHOICES["precision"], *usable]))
            raise OptionError(
                f"there is no precision {precision!r}; the choices are {', '.join(choices)}"
                + suggest(precision, choices)
            )
        if (format := self[precision]).encoder is None:
            raise OptionError(
                f"{precision} is no precision: its declaration at {format.place} has no :encode"
            )
        return format


def encoding(name: str, rules: StrPath | Iterable[StrPath] = ()) -> Quantiser:
    """An encoding of weights, to convert NumPy's arrays with: a built-in one, or one of `rules`.

    Raises:
        saturant.Error: None has the name, or a rule file is at fault.
    """
    from saturant.engine.language.rulebook import outside_texts
    from saturant.frontends.numpy.formats import Quantiser

    formats = Formats(outside_texts(Options(rules=rules).rule_paths))
    if not isinstance(name, str) or name not in formats:
        hint = suggest(str(name), formats)
        raise OptionError(f"there is no encoding {name!r}; there are {', '.join(formats)}{hint}")
    return Quantiser(formats[name])
