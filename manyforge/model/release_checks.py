"""The checks of a release as a whole. `ignore-checks` takes these names too."""

FAILED_TRIAL = "failed-trial"
MIXED_SETTINGS = "mixed-settings"
GIT_VERSION = "git-version"
RELEASE_CHECKS = (FAILED_TRIAL, MIXED_SETTINGS, GIT_VERSION)
