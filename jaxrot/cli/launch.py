"""The entry point of `run.py` and of the installed `jaxrot`."""

import os
import platform
import sys

from jaxrot.cli import main

# XLA allocates a program's scratch space anew at each call. On a CPU, faulting it in by 4 kB pages takes a fifth of a
# training step, so we ask glibc for huge pages. It reads this only when a process starts.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def launch() -> None:
    """Runs the command line and exits. Unless the user has tuned glibc, the process first restarts in place."""
    started_directly = sys.orig_argv[1:] == sys.argv
    if started_directly and platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | HUGE_PAGES)
    sys.exit(main())
