"""Sample workflows, written on the public API alone. `orchestrator demo` serves them all."""

import math
import os
from datetime import timedelta

from orchestrator import SettingsError

TIME_SCALE = "ORCHESTRATOR_SAMPLES_TIME_SCALE"


def scaled(duration: timedelta) -> timedelta:
    """The duration times ORCHESTRATOR_SAMPLES_TIME_SCALE, so that a demo or a test need not wait for minutes."""
    text = os.environ.get(TIME_SCALE, "").strip() or "1"
    try:
        scale = float(text)
    except ValueError:
        scale = math.nan
    if not 0 < scale <= 1000:
        raise SettingsError(f"{TIME_SCALE} must be a number above 0 and up to 1000, such as 0.1, not {text!r}.")
    return max(duration * scale, timedelta(milliseconds=1)) if duration else duration
