"""The shims: stand-ins for nvcc, GCC and clang that compile each thing once.

`install` puts them in place. A call enters at `main`, is read by `driver`, and is answered from
`cache`. `report` sums up the job's `call_log` afterwards.

A shim starts for every compiler call, so the modules that it loads avoid `pathlib` and
`dataclasses`, whose imports cost more than a cache hit.
"""
