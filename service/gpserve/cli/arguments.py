"""Parsing of the command line."""

import sys
from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn

from gpserve.cli.commands import COMMANDS, IMPUTE_FROM_MODEL, SERVE
from gpserve.cli.text import print_diagnostic
from gpserve.endpoints import Endpoint, Option
from gpserve.endpoints.generated import FILE_OPTIONS

_OUTPUT_FORMATS = ("table", "csv", "tsv", "json", "parquet")


def parse_arguments(argv: Sequence[str]) -> Namespace:
    """Parse `argv`, or exit with a usage error.

    In the result, `command` is the endpoint, `options` maps each query parameter to its values,
    and each path parameter is an attribute of the same name.
    """
    parser = _build_main_parser()
    arguments, remaining = parser.parse_known_args(argv or ["--help"])
    arguments.command, arguments.options = COMMANDS[arguments.command_name], {}
    command_parser = _build_command_parser(arguments.command_name, arguments.command)
    command_parser.parse_intermixed_args(remaining, arguments)
    if arguments.url and (arguments.store or arguments.command is SERVE):
        command_parser.error("--url names a running service, and excludes --store and serve")
    if arguments.store and arguments.command is SERVE:
        arguments.options.setdefault("store", [arguments.store])
    if arguments.command_name == "impute" and arguments.name is not None:
        arguments.command = IMPUTE_FROM_MODEL
    if arguments.file is None and requires_file(arguments.command) and sys.stdin.isatty():
        after_model = " after MODEL" if "name" in arguments.command.path_parameters else ""
        command_parser.error(f"name a FILE{after_model}, or pipe one to standard input")
    return arguments


def requires_file(command: Endpoint) -> bool:
    return command.requires_table or command.body == "binary"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse would print the whole usage, which hides the message among dozens of flags."""
        print_diagnostic(f"Error: {message}. See `{self.prog} --help`.")
        self.exit(2)


class _VersionAction(Action):
    """Prints the version. Unlike argparse's own action, it reads the package metadata lazily."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(version("gpserve"))
        parser.exit()


class _OptionAction(Action):
    """Appends the value to `options[const]`, or for KEY=VALUE to `options["const.KEY"]`."""

    def __call__(self, parser: ArgumentParser, arguments: Namespace, value: Any, *_: Any) -> None:
        key = self.const
        if "=" in str(self.metavar) and not value.startswith("{"):
            subkey, separator, value = value.partition("=")
            if not separator:
                parser.error(f"{self.option_strings[0]} takes {self.metavar}, not {subkey!r}")
            key = f"{key}.{subkey}" if key else subkey
        arguments.options.setdefault(key, []).append("true" if self.nargs == 0 else value)


def _build_main_parser() -> ArgumentParser:
    parser = _Parser(
        "gpserve",
        suggest_on_error=True,
        description="Gaussian-process regression as a service.",
        epilog="`gpserve COMMAND --help` lists a command's flags.",
    )
    # These subparsers are empty, because argparse cannot intermix flags and positionals in one.
    subparsers = parser.add_subparsers(
        title="commands", metavar="COMMAND", dest="command_name", required=True
    )
    for name, command in COMMANDS.items():
        subparsers.add_parser(name, help=_escape_help(command.summary), add_help=False)
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="Show the version.")
    _add_location_flags(parser)
    return parser


def _build_command_parser(name: str, command: Endpoint) -> ArgumentParser:
    parser = _Parser(f"gpserve {name}", description=f"{command.summary}.", allow_abbrev=False)
    parser.set_defaults(file=None, output=None, format=None, quiet=False)
    _add_option_flags(parser, command.options)
    if command is SERVE:
        parser.epilog = "Each flag is also an environment variable, GPSERVE_<NAME>."
        return parser
    for parameter in command.path_parameters:
        if parameter == "name":
            pinning = " NAME@N or NAME@ALIAS selects a version." if command.versioned else ""
            parser.add_argument(parameter, metavar="MODEL", help=f"The model's name.{pinning}")
        else:
            parser.add_argument(parameter, metavar=parameter.upper())
    if name == "impute":
        description = "Impute this model's features from its training rows."
        parser.add_argument("--model", dest="name", metavar="MODEL", help=description)
    if command.options:
        description = "Set an option, or a part of one, such as kernel.ard=false."
        parser.add_argument(
            "--set", action=_OptionAction, const="", metavar="KEY=VALUE", help=description
        )
    _add_input_arguments(parser, command)
    _add_output_flags(parser, command)
    _add_location_flags(parser, default=SUPPRESS)  # keeps the values given before the command
    return parser


def _add_option_flags(group: Any, options: Sequence[Option]) -> None:
    for option in options:
        short_flags = ["-n"] if option.name in ("n", "n_samples") else []
        group.add_argument(
            *short_flags,
            "--" + option.name.replace("_", "-"),
            action=_OptionAction,
            dest=f"_{option.name}",
            const=option.name,
            metavar=option.metavar,
            nargs=None if option.metavar else 0,
            required=option.required,
            help=_escape_help(option.help),
        )


def _add_input_arguments(parser: ArgumentParser, command: Endpoint) -> None:
    if command.body not in ("table", "binary"):
        return
    content = "CSV, TSV, Parquet or .xlsx" if command.body == "table" else "An exported model"
    parser.add_argument(
        "file", metavar="FILE", nargs="?", help=f"{content}. Default: standard input."
    )
    if command.body == "table":
        _add_option_flags(parser.add_argument_group("file parsing"), FILE_OPTIONS)


def _add_output_flags(parser: ArgumentParser, command: Endpoint) -> None:
    group = parser.add_argument_group("output")
    if command.response:
        group.add_argument("-o", "--output", metavar="FILE", help="Write the result to FILE.")
    if command.response not in (None, "binary"):
        description = "Default: by --output's suffix, else a table on a terminal, else CSV or JSON."
        group.add_argument("--format", choices=_OUTPUT_FORMATS, help=description)
    group.add_argument("-q", "--quiet", action="store_true", help="Hide progress and notes.")


def _add_location_flags(parser: ArgumentParser, default: Any = None) -> None:
    group = parser.add_argument_group("model location")
    descriptions = {
        "--url": "A running service, with its key in GPSERVE_API_KEY. Default: GPSERVE_URL.",
        "--store": "A directory or bucket, with no service. Default: GPSERVE_STORE, gpserve-store.",
    }
    for flag, description in descriptions.items():
        group.add_argument(flag, type=_require_non_empty, default=default, help=description)


def _require_non_empty(value: str) -> str:
    """An unset shell variable must not select the default store, least of all for `delete`."""
    if not value:
        raise ArgumentTypeError("the value is empty")
    return value


def _escape_help(text: str) -> str:
    """argparse treats a help text as a %-format string."""
    return text.replace("%", "%%")
