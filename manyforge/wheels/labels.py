"""Versions and their local labels."""

from packaging.version import Version

from manyforge.errors import UsageError


def parse_version(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:
        return None


def labelled(version: str, label: str) -> str:
    """The normalised version with `label` in it once, after any label that it has."""
    parsed = Version(version)
    if not label:
        return str(parsed)
    wanted = parse_version("0+" + label.removeprefix("+"))
    if wanted is None:
        raise UsageError(
            f'"{label}" is not a local version label',
            next_step='use letters and digits, in parts joined by dots, such as "pt25.cu124"',
        )
    if f".{wanted.local}." in f".{parsed.local or ''}.":
        return str(parsed)
    return f"{parsed}{'.' if parsed.local else '+'}{wanted.local}"
