"""Wrong clocks for other processes, through libfaketime."""

import glob


def faketime_library():
    return next(
        iter(glob.glob("/usr/lib/**/faketime/libfaketimeMT.so.1") + glob.glob("/usr/lib*/faketime/*MT.so.1")), None
    )


def _preload():
    return {"LD_PRELOAD": faketime_library(), "FAKETIME_DONT_FAKE_MONOTONIC": "1", "FAKETIME_FORCE_MONOTONIC_FIX": "0"}


def skewed_clock(seconds):
    """The environment of a process whose wall clock is off."""
    return {**_preload(), "FAKETIME": f"{seconds:+d}"}


def adjustable_clock(path):
    """The environment of a process whose wall clock follows `set_clock`."""
    set_clock(path, 0)
    return {**_preload(), "FAKETIME_TIMESTAMP_FILE": str(path), "FAKETIME_NO_CACHE": "1"}


def set_clock(path, seconds):
    draft = path.with_suffix(".new")
    draft.write_text(f"{seconds:+d}\n")
    draft.chmod(0o644)
    draft.replace(path)
