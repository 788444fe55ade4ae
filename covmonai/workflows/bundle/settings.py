"""The values at the top of a config that users set, and the checks on them."""

import difflib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from covmonai.errors import UsageError

CODE_PREFIXES = ("$", "@", "%")
PATHS = frozenset(
    {"bundle_root", "dataset_dir", "output_dir", "carry_from", "init_from", "lung_bundle", "gate_bundle", "pretrained"}
)
WORDS = {"true": True, "false": False, "null": None, "none": None}
NULLABLE = frozenset({"epochs", "steps", "balance", "doublings", "patch", "slab_mm", "views_up_to"})
_COUNTS = frozenset(
    {"epochs", "steps", "min_steps", "batch_size", "width", "size", "patch", "patch_depth", "val_interval", "patience"}
    | {"folds", "views_up_to"}
)
_FRACTIONS = frozenset({"label_smoothing", "dropout", "zoom", "average_decay"})


def is_plain(value: Any) -> bool:
    """Whether MONAI takes a config value as it is, rather than running or looking up any part of it."""
    if isinstance(value, Mapping):
        return "_target_" not in value and all(map(is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return not (isinstance(value, str) and value.startswith(CODE_PREFIXES))


def settings_of(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config's settings: its plain top-level values."""
    return {key: value for key, value in config.items() if is_plain(value) and not key.startswith("_")}


def as_text(name: str) -> str:
    """A user's text in a form that MONAI will not run; `str.strip` gives it back."""
    return f" {name}" if name.startswith(CODE_PREFIXES) else name


def as_config_value(key: str, value: Any) -> Any:
    """A value from a user, made safe for a config. A path becomes a `Path`, which MONAI neither runs nor rewrites."""
    if key in PATHS and isinstance(value, list | tuple):
        return [as_config_value(key, item) for item in value]
    if key in PATHS and isinstance(value, str):
        return Path(value).expanduser() if value else None
    if not is_plain(value):
        raise UsageError(f"{key} must be a plain value, but MONAI would run {value!r} as code.")
    return list(value) if isinstance(value, tuple) else value


def unknown_setting(key: str, known: Collection[str]) -> UsageError:
    """The error for a setting that the bundle does not have."""
    near = difflib.get_close_matches(key, known, n=1)
    hint = f"Did you mean '{near[0]}'?" if near else f"It has {', '.join(sorted(known))}."
    return UsageError(f"This bundle has no setting '{key}'. {hint}")


def check_setting(key: str, value: Any, default: Any) -> None:
    """Refuse a value that is not of its default's kind, or is out of range."""
    if wanted := _what_is_wanted(key, value, default):
        raise UsageError(f"{key} must be {wanted}, not {value!r}.")


def _what_is_wanted(key: str, value: Any, default: Any) -> str | None:
    is_number = type(value) in (int, float)
    if key in PATHS:
        # MONAI's command line reads 2024_01 as a number and a,b as a tuple.
        return "a path (put ./ before its name)" if is_number or isinstance(value, tuple) else None
    if value is None and (key in NULLABLE or not isinstance(default, int | float | str)):
        return None
    if key == "class_map":
        names = isinstance(value, Mapping) and all(isinstance(new, str | int | None) for new in value.values())
        return None if names else """a mapping, such as '{"viral": "pneumonia", "other": null}'"""
    if key in ("fold", "doublings"):
        return None if type(value) is int and (key == "fold" or value >= 0) else "a whole number from 0"
    if key in _COUNTS:
        return None if type(value) is int and value > 0 else "a whole number from 1"
    if key in _FRACTIONS:
        return None if is_number and 0 <= value < 1 else "a number from 0 to below 1"
    if isinstance(default, bool):
        return None if isinstance(value, bool) else "True or False"
    if isinstance(default, Mapping):
        return None if isinstance(value, Mapping) else "a mapping of settings"
    if isinstance(default, int | float):
        return None if is_number and 0 <= value < float("inf") else "a number from 0"
    if isinstance(default, list) or key == "lesion_values":
        numbers = isinstance(value, list | tuple) and all(type(item) in (int, float) for item in value)
        return None if numbers else "a list of numbers, such as [1,2]"
    return "a name" if isinstance(default, str) and not isinstance(value, str) else None
