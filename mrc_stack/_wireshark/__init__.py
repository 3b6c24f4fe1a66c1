"""The Wireshark dissector and profile, and their installation for one user."""

import os
from pathlib import Path

from mrc_stack._errors import InputError

DISSECTOR = Path(__file__).with_name("mrc.lua")
PROFILE_NAME = "MRC"
_PROFILE = Path(__file__).with_name("profile")


def config_directory() -> Path:
    """Wireshark's personal configuration folder, by Wireshark's own rules."""
    if chosen := os.environ.get("WIRESHARK_CONFIG_DIR"):
        return Path(chosen)
    current = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "wireshark"
    legacy = Path.home() / ".wireshark"
    return legacy if legacy.is_dir() and not current.is_dir() else current


def install(*, reset_profile: bool = False) -> dict[Path, str]:
    """Copies the dissector and the profile into place, and says what became of each file.

    Wireshark saves a user's changes into the profile, so its files are replaced only on request.
    """
    profile = config_directory() / "profiles" / PROFILE_NAME
    plugin = Path.home() / ".local/lib/wireshark/plugins" / DISSECTOR.name
    try:
        return {plugin: _place(DISSECTOR, plugin, replace=True)} | {
            profile / source.name: _place(source, profile / source.name, replace=reset_profile)
            for source in sorted(_PROFILE.iterdir())
        }
    except OSError as error:
        raise InputError(
            f"cannot write {error.filename or 'the Wireshark files'}: {error.strerror}; mend that, "
            f"or load the dissector in place with `wireshark -X lua_script:{DISSECTOR}`"
        ) from error


def _place(source: Path, target: Path, *, replace: bool) -> str:
    content = source.read_bytes()
    if target.exists():
        if target.read_bytes() == content:
            return "up to date"
        if not replace:
            return "kept yours"
    target.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that a full disk cannot leave half a file for Wireshark to load.
    partial = target.with_name(f".{target.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return "installed"
