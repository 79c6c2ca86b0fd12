"""Stand-ins for nvcc and GCC that compile each thing once.

A shim starts for every compiler call, so the modules that it loads avoid `pathlib` and
`dataclasses`, whose imports cost more than a cache hit.
"""
