from manyforge.diagnosis.log import LogReader
from tests.helpers import make_job


def read(log, **job):
    reader = LogReader(make_job(**job).build)
    for line in log.splitlines():
        reader.feed(line)
    return reader


def failure_of(log, **job):
    return read(log, **job).failure("the build failed", "read the log")
