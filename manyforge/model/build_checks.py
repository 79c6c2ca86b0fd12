"""The checks of what a build did, which its files alone do not show."""

BUILD_CHECKS: tuple[str, ...] = ()
