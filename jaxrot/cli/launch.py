"""The entry point of `run.py` and of the installed `jaxrot`."""

import os
import platform
import sys

from jaxrot.cli import main

# XLA allocates a program's scratch space anew at each call. On a CPU, faulting it in by 4 kB pages takes a fifth of a
# training step, so we ask glibc for huge pages. It reads this only when a process starts.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# In an ASCII locale, Orbax and TensorFlow can open no path that has another letter in it.
UTF8 = {"PYTHONUTF8": "1"}


def launch() -> None:
    """Runs the command line and exits. The process first restarts in place, if it needs another environment."""
    settings: dict[str, str] = {}
    if platform.libc_ver()[0] == "glibc" and "GLIBC_TUNABLES" not in os.environ:
        settings |= HUGE_PAGES
    if sys.getfilesystemencoding() == "ascii":
        settings |= UTF8
    if settings and sys.orig_argv[1:] == sys.argv:
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings)
    sys.exit(main())
