"""The last layer of an image: its variables and its description."""

import json
from collections.abc import Mapping

from manyforge.images.description import FORMAT
from manyforge.images.layers import interpreter_path
from manyforge.model.image import TOOLS_BIN, BaseContents, ImageSpec, Layer

TOOL_PYTHON = "/opt/manyforge/python/bin/python"
GCC_BIN = "/opt/manyforge/gcc/bin"
PACKAGES = "/opt/manyforge/packages"
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def variables_of(
    spec: ImageSpec, contents: BaseContents, base: Mapping[str, str]
) -> dict[str, str]:
    """Return the environment variables that the image sets on top of its base's."""
    env = {"LANG": base.get("LANG", "C.UTF-8"), "PATH": base.get("PATH", _USUAL_PATH)}

    def lead(name: str, *folders: str) -> None:
        env[name] = ":".join(filter(None, (*folders, env.get(name, base.get(name)))))

    lead("PATH", TOOLS_BIN)
    if spec.packages:
        lead("PATH", f"{PACKAGES}/bin")
    if spec.kind == "runtime":
        return env

    env |= {
        "AUDITWHEEL_ARCH": spec.arch,
        "AUDITWHEEL_PLAT": "auto" if spec.cross else spec.platform.tag,
        "AUDITWHEEL_POLICY": spec.platform.baseline,
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",  # CMake 4 refuses older projects without it
    }
    if spec.packages:
        lead("C_INCLUDE_PATH", f"{PACKAGES}/include")
        lead("CPLUS_INCLUDE_PATH", f"{PACKAGES}/include")
        lead("LIBRARY_PATH", f"{PACKAGES}/lib")
        lead("CMAKE_PREFIX_PATH", PACKAGES)
        lead("PKG_CONFIG_PATH", f"{PACKAGES}/lib/pkgconfig", f"{PACKAGES}/share/pkgconfig")
    if not contents.gcc:
        lead("PATH", GCC_BIN)
        ours = {"CC": f"{GCC_BIN}/gcc", "CXX": f"{GCC_BIN}/g++", "CUDAHOSTCXX": f"{GCC_BIN}/g++"}
        env |= {name: value for name, value in ours.items() if name in base}
    if home := spec.toolkit.home:
        env |= spec.toolkit.image_variables()
        lead("PATH", f"{home}/bin")
        lead("LIBRARY_PATH", *spec.toolkit.link_folders)
    return env


def last_layer(
    spec: ImageSpec, contents: BaseContents, env: Mapping[str, str], base: str | None
) -> Layer:
    """Return the last layer. `base` is the user's base, pinned by its digest."""
    description = {
        "format": FORMAT,
        "kind": spec.kind,
        "arch": spec.arch,
        "tool_python": TOOL_PYTHON,
        "uv": f"{TOOLS_BIN}/uv",
        "pythons": {
            python: contents.pythons.get(python) or interpreter_path(python)
            for python in spec.pythons
        },
        "versions": ({"base": base} if base else {})
        | ({"cross-built on": spec.built_on.arch} if spec.cross else {}),
    }
    return Layer(
        title="its description",
        recipe="finish.sh",
        scripts=("describe.py",),
        files={"request.json": json.dumps({"description": description, "env": env})},
    )
