"""The one exception that means "the user can fix this"."""


class InputError(ValueError):
    """A user's mistake. The message names the file, the line where there is one, and the remedy.

    The command line prints it without a traceback and exits with status 2.
    """
