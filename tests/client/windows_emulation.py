"""Hides the POSIX-only parts of the standard library from gpserve, as Windows would.

Only gpserve's own modules are affected: the dependencies are POSIX builds, which need those parts.
"""

import builtins
import os
import signal
import sys
import time
from pathlib import Path
from types import ModuleType

POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
POSIX_MODULES |= {"uvloop"}
POSIX_ATTRIBUTES = {
    os: """chown confstr fchown fdatasync fork getegid geteuid getgid getloadavg getpgid getpriority
        getuid getxattr killpg mkfifo nice pathconf posix_fadvise posix_fallocate pread pwrite
        register_at_fork sched_getaffinity sched_setaffinity sched_yield sendfile setpriority setsid
        statvfs sync sysconf uname wait wait4 writev O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK
        O_SYNC O_TMPFILE PRIO_PROCESS WNOHANG""",
    signal: """alarm pthread_kill pthread_sigmask setitimer SIGALRM SIGCHLD SIGCONT SIGHUP SIGKILL
        SIGPIPE SIGQUIT SIGSTOP SIGUSR1 SIGUSR2""",
    time: "clock_gettime tzset",
}
WINDOWS_VALUES = {sys: {"platform": "win32"}, os: {"name": "nt"}}


def emulate_windows():
    """Patch this process irreversibly. Call it before importing gpserve."""
    for module in {*POSIX_ATTRIBUTES, *WINDOWS_VALUES}:
        patch_attributes(module)
    original_import, original_open = builtins.__import__, os.open

    def import_module(name, *args, **kwargs):
        if name.partition(".")[0] in POSIX_MODULES and is_called_from_gpserve():
            raise ModuleNotFoundError(f"No module named {name!r}")
        return original_import(name, *args, **kwargs)

    def open_descriptor(path, *args, **kwargs):
        if is_called_from_gpserve() and Path(path).is_dir():
            raise PermissionError(f"Windows cannot open the directory {path}")
        return original_open(path, *args, **kwargs)

    builtins.__import__, os.open = import_module, open_descriptor


def patch_attributes(module):
    hidden = set(POSIX_ATTRIBUTES.get(module, "").split())
    replaced = WINDOWS_VALUES.get(module, {})

    class WindowsModule(ModuleType):
        def __getattribute__(self, name):
            if name in hidden and is_called_from_gpserve():
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            if name in replaced and is_called_from_gpserve():
                return replaced[name]
            return super().__getattribute__(name)

    module.__class__ = WindowsModule


def is_called_from_gpserve():
    """Whether the caller of the calling function is in a gpserve module."""
    return sys._getframe(2).f_globals.get("__name__", "").startswith("gpserve")
