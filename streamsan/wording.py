"""Short forms of texts and errors, for use inside a message."""

import re
import textwrap


def brief(error: Exception) -> str:
    """An exception's type and first line, with each path cut down to its file's name."""
    line = next((line.strip() for line in str(error).splitlines() if line.strip("= ")), "")
    line = re.sub(r"""(?<!\w)(?:[A-Za-z]:)?(?:[/\\]+[^/\\:'"()]+)+[/\\]""", "", line)
    return f"{type(error).__name__}: {shortened(line, 120).rstrip('.')}".removesuffix(": ")


def shortened(text: str, width: int) -> str:
    """The text on one line, cut between two words if it is longer than `width`."""
    return textwrap.shorten(text, width, placeholder=" …", break_on_hyphens=False)
