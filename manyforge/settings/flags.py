"""What flags and variables say, read by the same rules as the file."""

from pydantic import ValidationError

from manyforge.errors import UsageError
from manyforge.model.job import Selection
from manyforge.settings.file import problems_of
from manyforge.settings.model import Settings

AXES = ("platform", "python", "cuda", "torch")


def read_flags(selection: Selection) -> Settings:
    """The axes, `gpu-archs`, `image` and `env`, as far as they were given."""
    said: dict[str, object] = {
        name: value for name in (*AXES, "gpu_archs", "image") if (value := getattr(selection, name))
    }
    said["env"] = dict(map(_assignment, selection.env))
    try:
        return Settings.model_validate(said)
    except ValidationError as error:
        problem = problems_of(error)[0]
        variable = "MANYFORGE_" + problem.partition(":")[0].upper().replace("-", "_")
        raise UsageError(
            f"--{problem}", next_step=f"correct that flag, or the variable {variable}"
        ) from None


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(
            f'--env: "{text}" has no value',
            next_step="write NAME=VALUE; to hand in a variable of the host, list it in `pass-env`",
        )
    return name, value
