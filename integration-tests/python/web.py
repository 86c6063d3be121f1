"""Asks a coordinator's HTTP routes."""

import json
import ssl
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from prometheus_client.openmetrics.parser import text_string_to_metric_families


def get(url, authorization=""):
    return ask(url, authorization)


def post(url, authorization, body):
    return ask(url, authorization, "POST", body)


def wait_for(url, authorization=""):
    """Returns once a server that is starting answers with the status 200."""
    while True:
        with suppress(OSError):
            if get(url, authorization)[0] == 200:
                return
        time.sleep(0.2)


def ask(url, authorization="", method="GET", body=None):
    """The status and the body, which is parsed if it is JSON."""
    trust = ssl.create_default_context(cafile="ca.pem" if Path("ca.pem").exists() else None)
    headers = {"Content-Type": "application/json"} | ({"Authorization": authorization} if authorization else {})
    request = urllib.request.Request(url, body and body.encode(), headers, method=method)
    try:
        reply = urllib.request.urlopen(request, context=trust)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    body = reply.read().decode()
    return [reply.status, json.loads(body) if reply.headers["Content-Type"] == "application/json" else body]


def statuses(url, authorization, *routes):
    return [get(url + route, authorization)[0] for route in routes]


def metrics(url, authorization=""):
    families = text_string_to_metric_families(get(url + "/metrics", authorization)[1])
    samples = (sample for family in families for sample in family.samples)
    return {" ".join([sample.name, *sample.labels.values()]): sample.value for sample in samples}
