"""The host and the keys as the engine's own parser has read them, however they were spelled."""

from __future__ import annotations

import sys
from typing import Any

from .policy import (
    HIDDEN,
    KEY_OPTIONS,
    LOOPBACK,
    SECRET_OPTIONS,
    ExposedError,
    Grant,
    Policy,
    as_list,
    digest,
)
from .spelling import without_secrets


class Secret(str):
    """The engines log their options, by `repr`."""

    def __repr__(self) -> str:
        return repr(HIDDEN)


def watch(parser_class: Any, policy: Policy) -> None:
    parse = parser_class.parse_known_args

    def parse_known_args(parser: Any, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = parse(parser, args, namespace)
        names = {action.dest for action in parser._actions}
        if {"host", "port"} <= names and names.intersection(KEY_OPTIONS):
            options = vars(parsed)
            _return_model(options)
            _make_private(options, parser.get_default("allowed_origins"))
            if args is None or args:  # The engines parse an empty list to learn their defaults.
                try:
                    _grant(options, policy)
                except ExposedError as error:
                    parser.exit(2, f"error: {error}\n")
        return parsed, unknown

    parser_class.parse_known_args = parse_known_args


def hide_command_lines(process_class: Any) -> None:
    """As they stop, the engines log the command of whatever holds their port, which may be their own."""
    cmdline = process_class.cmdline
    process_class.cmdline = lambda process: without_secrets(cmdline(process))


def _return_model(options: dict[str, Any]) -> None:
    """Aphrodite puts its --config file's options before the model, which a last `api-key` then takes too."""
    keys = as_list(options.get("api_key"))
    if options.get("model_tag", "") is None and len(keys) > 1 and keys[-1:] == sys.argv[2:3]:
        options.update(model_tag=keys[-1], api_key=keys[:-1])


def _make_private(options: dict[str, Any], default_origins: object) -> None:
    if options["host"] is None or options.get("uds"):
        options["host"] = LOOPBACK
    if default_origins and options["allowed_origins"] is default_origins:
        options["allowed_origins"] = []
    for name in options.keys() & set(SECRET_OPTIONS):
        if isinstance(options[name], list):
            options[name] = [Secret(key) for key in options[name]]
        elif isinstance(options[name], str):
            options[name] = Secret(options[name])


def _grant(options: dict[str, Any], policy: Policy) -> None:
    policy.check(options)
    keys = policy.keys(options)
    if keys:  # Old Aphrodite has a second key, for the routes that manage it.
        keys += as_list(options.get("admin_key") or policy.environ.get(policy.variable("ADMIN_KEY")))
    origins = as_list(options.get("allowed_origins"))
    host, digests = options["host"] or "0.0.0.0", [digest(key) for key in keys]
    policy.remember(Grant(host, options["port"], digests, origins, has_unix_socket=bool(options.get("uds"))))
