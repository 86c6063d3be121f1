"""Asks a coordinator's HTTP routes."""

import json
import ssl
import urllib.error
import urllib.request
from pathlib import Path

from prometheus_client.openmetrics.parser import text_string_to_metric_families


def get(url, authorization=""):
    """The status and the body, which is parsed if it is JSON."""
    trust = ssl.create_default_context(cafile="ca.pem" if Path("ca.pem").exists() else None)
    request = urllib.request.Request(url, headers={"Authorization": authorization} if authorization else {})
    try:
        reply = urllib.request.urlopen(request, context=trust)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    body = reply.read().decode()
    return [reply.status, json.loads(body) if reply.headers["Content-Type"] == "application/json" else body]


def statuses(url, authorization, *routes):
    return [get(url + route, authorization)[0] for route in routes]


def metrics(url):
    samples = (
        sample for family in text_string_to_metric_families(get(url + "/metrics")[1]) for sample in family.samples
    )
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}
