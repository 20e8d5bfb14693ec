"""SMPTE timecodes: HH:MM:SS:FF, or HH:MM:SS;FF for drop-frame counting."""

import re
from fractions import Fraction

_TIMECODE = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{2,3})")


def advance_timecode(timecode: str, frame_count: int, rate: Fraction) -> str | None:
    """Return the timecode that is `frame_count` frames after `timecode`, or None if that is not one at `rate`."""
    match = _TIMECODE.fullmatch(timecode)
    nominal_rate = round(rate)
    if not match or not nominal_rate:
        return None
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    # Drop-frame counting skips this many numbers at the start of each minute, except every tenth.
    skipped = nominal_rate // 15 if match[4] != ":" and nominal_rate % 30 == 0 else 0
    minutes += 60 * hours
    index = (60 * minutes + seconds) * nominal_rate + frames - skipped * (minutes - minutes // 10) + frame_count
    frames_per_minute = 60 * nominal_rate - skipped
    tens, remainder = divmod(index, 10 * frames_per_minute + skipped)
    index += skipped * (9 * tens + max(remainder - skipped, 0) // frames_per_minute)
    seconds, frames = divmod(index, nominal_rate)
    return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{';' if skipped else ':'}{frames:02}"
