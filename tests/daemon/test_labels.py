import json
import subprocess
import sys

import pytest
from docker.types import Mount

from manyforge.daemon import labels

pytestmark = pytest.mark.docker


def labels_of_an_ended_process():
    code = "import json, manyforge.daemon.labels as l; print(json.dumps(l.owner_labels()))"
    return json.loads(subprocess.check_output([sys.executable, "-c", code]))


def test_only_containers_of_this_hosts_dead_processes_are_removed(docker_client, usual_image):
    api, ours, dead = docker_client.api, labels.owner_labels(), labels_of_an_ended_process()
    owners = {
        "living": ours,
        "on another host": dead | {labels.HOST: "elsewhere"},
        "nobody's": {},
        "dead": dead,
        "its id reused": ours | {labels.STARTED: "1"},
        "before a reboot": ours | {labels.BOOT: "earlier"},
    }
    config = api.create_host_config(mounts=[Mount("/scratch", None)])
    made = {
        name: api.create_container(usual_image.id, labels=owner, host_config=config)["Id"]
        for name, owner in owners.items()
    }
    try:
        labels.remove_orphans(api)
        left = {name for name, id in made.items() if api.containers(all=True, filters={"id": id})}
    finally:
        for container in api.containers(all=True, filters={"id": list(made.values())}):
            api.remove_container(container["Id"], v=True)
    assert left == {"living", "on another host", "nobody's"}


def test_an_orphans_anonymous_volume_goes_with_it(docker_client, usual_image):
    api = docker_client.api
    config = api.create_host_config(mounts=[Mount("/scratch", None)])
    owner = labels_of_an_ended_process()
    container = api.create_container(usual_image.id, labels=owner, host_config=config)
    volume = api.inspect_container(container)["Mounts"][0]["Name"]
    labels.remove_orphans(api)
    assert not api.volumes({"name": volume})["Volumes"]
