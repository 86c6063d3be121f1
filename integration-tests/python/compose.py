"""Reads docker-compose.yml as Compose does when no variable is set."""

import re
import shlex
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
# The entry points that the Dockerfile gives its images.
ENTRY_POINTS = {"redeal": ["redeal"], "redeal-etcd": ["etcd"]}


def words(command):
    return shlex.split(command) if isinstance(command, str) else command


def services(rows):
    """Each service's command, variables and volumes. Only `ROWS` is set."""
    text = (ROOT / "docker-compose.yml").read_text()
    text = re.sub(r"\$\{(\w+):-([^}]*)\}", lambda found: rows if found[1] == "ROWS" else found[2], text)
    return {
        name: {
            "words": (service.get("entrypoint") or ENTRY_POINTS[service["image"]]) + words(service.get("command", [])),
            "environment": service.get("environment", {}),
            "volumes": [volume.split(":")[:2] for volume in service.get("volumes", [])],
        }
        for name, service in yaml.safe_load(text.replace("$$", "$"))["services"].items()
    }
