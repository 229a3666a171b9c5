"""The names of apps, jobs, calendars, channels and users, in any script.

`\\w` leaves out combining marks, with which Hindi and Thai write their vowels.
"""

import re
import unicodedata

MAX_NAME_CHARS = 128
_LONGEST_SPELLING = 4 * MAX_NAME_CHARS
_WITHOUT_MARKS = re.compile(r"\w[\w.:@-]*")
_INVISIBLE_MARK = re.compile("[\u034f\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def is_mark(char: str) -> bool:
    """Invisible ones do not count, since two names that differ by one would look the same."""
    return unicodedata.category(char) in ("Mn", "Mc") and not _INVISIBLE_MARK.match(char)


def is_name(text: str) -> bool:
    """Call it before a query by name, because the databases treat NUL and trailing spaces differently."""
    if len(text) > MAX_NAME_CHARS:
        return False
    if not text.isascii():
        text = text[0] + "".join(char for char in text[1:] if not is_mark(char))
    return _WITHOUT_MARKS.fullmatch(text) is not None


def normal_name(text: str) -> str:
    """The spelling under which a name is stored and found: with its marks composed and in order, as NFC has them.

    A name without marks stays as it is. Release 0.1.0 stored those as they were typed, and they must still be found.
    """
    if text.isascii() or len(text) > _LONGEST_SPELLING or not any(map(is_mark, text)):
        return text
    return with_whole_am(unicodedata.normalize("NFC", text))


def with_whole_am(text: str) -> str:
    """NFKC, which Python applies to a function's name, splits this vowel of Thai and Lao. NFC does not join it."""
    return text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")


def marks_in(text: str) -> str:
    """To add to `\\w` in a pattern that is used on this text."""
    return "".join(filter(is_mark, sorted(set(text))))
