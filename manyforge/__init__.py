"""Turn a CUDA project into a wheelhouse that can be released.

The interface is the `manyforge` command. Of Python names, only those in `__all__` are public.
"""

__version__ = "0.1.0"

__all__ = ["__version__"]
