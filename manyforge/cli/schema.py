"""`manyforge schema`: print the JSON Schema of the settings."""


def command() -> None:
    """Print the JSON Schema of the settings, for an editor."""
    from manyforge.settings.model import schema_text

    print(schema_text(), end="")
