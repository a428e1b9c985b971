"""The inside of the parsers that scripts use."""

import argparse

CLICK_MODULES = ("click.core", "typer._click.core")  # typer has a copy of its own


def options_of(parser: argparse.ArgumentParser, with_commands: bool = False) -> list[argparse.Action]:
    """Return a parser's options but for --help and --version, and if asked its subcommands."""
    return [
        each
        for each in parser._actions
        if (each.option_strings and not isinstance(each, argparse._HelpAction | argparse._VersionAction))
        or (with_commands and isinstance(each, argparse._SubParsersAction))
    ]
