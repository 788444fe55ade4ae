"""Which cases a person should look at, and why."""

from collections.abc import Mapping
from typing import Any

LARGE_EFFUSION_ML = 100.0
UNCERTAIN_POINTS = 3.0  # about a quarter of COVID-19 patients reach it


def review_reasons(values: Mapping[str, Any]) -> list[str]:
    """Name what, among a case's columns, makes a large error in its percent likely."""
    reasons = {
        "effusion": values.get("effusion_ml", 0) >= LARGE_EFFUSION_ML,
        "uncertain": values.get("uncertainty", 0) >= UNCERTAIN_POINTS,
    }
    return [reason for reason, holds in reasons.items() if holds]
