"""The `gpserve` command. Slow imports are deferred until the arguments have been parsed."""

import os
import signal
import sys
from collections.abc import Sequence

from gpserve.cli.arguments import parse_arguments
from gpserve.cli.commands import SERVE
from gpserve.cli.text import print_diagnostic
from gpserve.errors import Busy, Forbidden, GPServeError, NotFound, Unauthorized

# The first matching class applies. argparse exits with 2 on a usage error.
_EXIT_CODES = {NotFound: 3, Unauthorized: 4, Forbidden: 4, Busy: 5, GPServeError: 1}
# 128 + the signal number, as in a POSIX shell. Windows has no `signal.SIGPIPE`.
_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141


def main() -> None:
    # Idle BLAS threads spin for 2^n cycles. At the default n, they compete with our own threads.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that SIGTERM cancels a job too
    sys.exit(run_command(sys.argv[1:]))


def run_command(argv: Sequence[str]) -> int:
    """Run the command line `argv`, and return its exit code."""
    arguments = parse_arguments(argv)
    try:
        if arguments.command is SERVE:
            from gpserve.cli.local import run_server

            run_server(arguments.options)
        else:
            from gpserve.cli.execution import execute_command

            execute_command(arguments)
    except GPServeError as error:
        print_diagnostic(f"Error: {error}")
        return next(code for base, code in _EXIT_CODES.items() if isinstance(error, base))
    except BrokenPipeError:
        # Redirect stdout, or flushing it at exit would raise the same error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except OSError as error:
        print_diagnostic(f"Error: {error.filename or 'the output'}: {error.strerror}.")
        return 1
    except KeyboardInterrupt:
        print_diagnostic("Interrupted.")
        return _EXIT_INTERRUPTED
    return 0
