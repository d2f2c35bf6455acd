"""`saturant rules`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from saturant.cli.flags import AsJson
from saturant.cli.terminal import say, say_json
from saturant.graph.errors import OptionError, suggest
from saturant.runtime.reports.formatting import counted, table


def rules(
    paths: Annotated[
        list[str] | None, Argument(metavar="[RULES...]", help="Files or folders of your own rules.")
    ] = None,
    more: Annotated[
        list[str] | None, Option("--rules", metavar="PATH", help="The same, as a flag.")
    ] = None,
    family: Annotated[str | None, Option(metavar="NAME", help="List one family.")] = None,
    reference: Annotated[
        bool, Option("--reference", help="Describe the constructors and guards, in Markdown.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the built-in rules and encodings, those of installed packs, and your own."""
    from saturant.engine.language.formats import FORMATS
    from saturant.engine.language.plain import CHAINS, plain_rules
    from saturant.engine.language.reference import reference_page
    from saturant.engine.language.rulebook import APART, REQUIRED, all_rules
    from saturant.engine.placement.language import placement_rules

    book = all_rules([*(paths or ()), *(more or ())])
    if reference:
        say(reference_page(book.scope))
        return
    families = [*book.families, *REQUIRED, *APART, FORMATS]
    every = [*book.written, *placement_rules(), *plain_rules(CHAINS)]
    every += (declared.rule for declared in book.formats.values())
    if family not in (None, *families):
        raise OptionError(f"no family is called {family!r}{suggest(str(family), families)}")
    listed = sorted(
        (rule for rule in every if family in (None, rule.family)),
        key=lambda rule: (not rule.builtin, families.index(rule.family)),
    )
    columns = ("name", "family", "promise", "comment")
    rows = [[getattr(rule, column) for column in columns] for rule in listed]
    if as_json:
        places = ({"file": rule.span.file, "line": rule.span.line} for rule in listed)
        say_json([dict(zip(columns, row, strict=True)) | next(places) for row in rows])
    else:
        say(*table([columns, *rows], "<<<<"), "", counted(len(rows), "rule"))
