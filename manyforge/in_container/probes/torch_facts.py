"""Write what the installed torch says of itself to the file named by the first argument."""

import importlib
import json
import sys
from pathlib import Path

torch = importlib.import_module("torch")
facts = {
    "version": str(torch.__version__),
    **{name: getattr(torch.version, name, None) for name in ("cuda", "hip", "xpu")},
    "cxx11_abi": bool(torch.compiled_with_cxx11_abi()),
}
Path(sys.argv[1]).write_text(json.dumps(facts))
