"""A whole run. `execute` starts it, `scheduler` orders its jobs, and `job_flow` takes each through
its `steps`. Those hand tasks to one of the `runners`, or to the `cluster`.
"""
