"""The command `serve`."""

import argparse
import gc
import os
import signal

import lit_seq
from lit_seq.cli.arguments import DIRECTION, Commands, add_direction, add_model_command, given, load_model
from lit_seq.serving.serve import require_extra


def add_commands(commands: Commands) -> None:
    """Add these commands to the program."""
    command = add_model_command(commands, "serve", "Serve translators over HTTP, with a page to try them.", _serve)
    command.add_argument("more", nargs="*", metavar="MODEL", help="models for other directions")
    command.add_argument("--host", help="the address to listen on (default: 127.0.0.1, for this machine only)")
    command.add_argument("--port", type=int, metavar="N", help="0 takes a free one (default: 5000)")
    command.add_argument("--api-key", metavar="KEY", help="refuse requests without it (default: $LIT_SEQ_API_KEY)")
    command.add_argument(
        "--allow-host",
        action="append",
        metavar="NAME",
        help="also answer under this name, such as a proxy's; may be repeated",
    )
    command.add_argument("--beam", type=int, metavar="N", help="the search's width (default: 5)")
    command.add_argument("--max-characters", type=int, metavar="N", help="in one request (default: 50,000)")
    command.add_argument("--max-waiting", type=int, metavar="N", help="characters in all requests (default: 500,000)")
    add_direction(command)


def _serve(options: argparse.Namespace) -> None:
    require_extra()
    models = [load_model(options, "translate", path) for path in (options.model, *options.more)]
    settings = {"api_key": os.environ.get("LIT_SEQ_API_KEY") or None}
    settings |= given(
        options, "host", "port", "api_key", "allow_host", "beam", "max_characters", "max_waiting", *DIRECTION
    )
    signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn finishes its work, and then raises the signal again
    gc.freeze()  # a collection that looks through the libraries' objects holds every request up
    lit_seq.serve(models, **settings)
