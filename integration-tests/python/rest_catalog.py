"""An Iceberg REST catalog for the tests. pyiceberg parses, checks and applies each request.

It lists two names on a page, and has the namespace `db`. Its first argument says what a request must carry: `nothing`,
a `token`, a token from `oauth`, of which each serves five requests, or a `signature`, which botocore checks.
"""

import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import CommitTableRequest
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

TOKEN = "a-token-that-must-stay-secret"
CLIENT = {"client_id": ["redeal"], "client_secret": ["a-secret-that-must-stay-so"], "scope": ["catalog"]}
KEYS = Credentials("test-access-key", "test-secret-key")
PREFIX = "tenants/one"
PAGE = 2


class Refusal(Exception):
    def __init__(self, status, kind, message):
        self.status, self.body = status, {"error": {"message": message, "type": kind, "code": status}}


class Catalog:
    def __init__(self, warehouse):
        self.warehouse, self.namespaces, self.tables = warehouse, {"db": {}}, {}

    def answer(self, method, path, query, body):
        match method, path:
            case "GET", ["namespaces"]:
                return page("namespaces", [[name] for name in sorted(self.namespaces)], query)
            case "POST", ["namespaces"]:
                self.namespaces[body["namespace"][0]] = body.get("properties", {})
                return body
            case "POST", ["tables", "rename"]:
                old, new = ((body[end]["namespace"][0], body[end]["name"]) for end in ["source", "destination"])
                self.tables[new] = self.tables.pop(old)
                return None
            case _, ["namespaces", namespace, *_] if namespace not in self.namespaces:
                raise Refusal(404, "NoSuchNamespaceException", namespace)
            case "GET", ["namespaces", namespace]:
                return {"namespace": [namespace], "properties": self.namespaces[namespace]}
            case "DELETE", ["namespaces", namespace]:
                del self.namespaces[namespace]
                return None
            case "GET", ["namespaces", namespace, "tables"]:
                names = [{"namespace": [own], "name": name} for own, name in sorted(self.tables) if own == namespace]
                return page("identifiers", names, query)
            case "POST", ["namespaces", namespace, "tables"]:
                return self.create(namespace, CreateTableRequest.model_validate({"location": None} | body))
            case "POST", ["namespaces", namespace, "tables", name]:
                return self.commit((namespace, name), CommitTableRequest.model_validate(body))
            case _, ["namespaces", namespace, "tables", name] if (namespace, name) not in self.tables:
                raise Refusal(404, "NoSuchTableException", name)
            case "GET", ["namespaces", namespace, "tables", name]:
                return loaded(self.tables[namespace, name])
            case "DELETE", ["namespaces", namespace, "tables", name]:
                del self.tables[namespace, name]
                return None
        raise Refusal(400, "BadRequestException", f"{method} {path}")

    def create(self, namespace, request):
        if (namespace, request.name) in self.tables:
            raise Refusal(409, "AlreadyExistsException", request.name)
        metadata = new_table_metadata(
            request.table_schema,
            request.partition_spec or PartitionSpec(),
            request.write_order or UNSORTED_SORT_ORDER,
            request.location or f"{self.warehouse}/{namespace}/{request.name}",
            request.properties,
        )
        if not request.stage_create:
            self.tables[namespace, request.name] = metadata
        return loaded(metadata)

    def commit(self, name, request):
        current = self.tables.get(name)
        try:
            for requirement in request.requirements:
                requirement.validate(current)
        except CommitFailedException as error:
            raise Refusal(409, "CommitFailedException", str(error)) from error
        base = current or MetastoreCatalog._empty_table_metadata()
        self.tables[name] = update_table_metadata(base, request.updates, enforce_validation=True)
        return loaded(self.tables[name])


def loaded(metadata):
    location = f"{metadata.location}/metadata/{metadata.last_updated_ms}.metadata.json"
    return {"metadata-location": location, "metadata": json.loads(metadata.model_dump_json())}


def page(key, items, query):
    if "pageToken" not in query:
        return {key: items}
    start = int(query["pageToken"][0].removeprefix("from/") or 0)
    return {
        key: items[start : start + PAGE],
        "next-page-token": f"from/{start + PAGE}" if items[start + PAGE :] else None,
    }


class Request(BaseHTTPRequestHandler):
    lock, uses_left = threading.Lock(), {}

    def serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            with self.lock:
                answer = self.answer(url.path, parse_qs(url.query, keep_blank_values=True), body)
            status = 204 if answer is None else 200
        except Refusal as refusal:
            status, answer = refusal.status, refusal.body
        except ValueError as error:
            status, answer = 400, Refusal(400, "BadRequestException", str(error)).body
        content = b"" if answer is None else json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = serve

    def answer(self, path, query, body):
        if path == "/v1/oauth/tokens":
            if parse_qs(body.decode()) != CLIENT | {"grant_type": ["client_credentials"]}:
                raise Refusal(401, "invalid_client", f"{unquote(body.decode())} is unknown")
            self.uses_left[token := f"{TOKEN}-{uuid.uuid4()}"] = 5
            return {"access_token": token, "token_type": "bearer", "expires_in": 3600}
        if not self.is_allowed(body):
            raise Refusal(401, "NotAuthorizedException", f"{self.headers['Authorization']} is refused")
        if path == "/v1/config":
            return {"defaults": {}, "overrides": {"prefix": PREFIX}}
        parts = [unquote(part) for part in path.removeprefix(f"/v1/{PREFIX}/").split("/")]
        return self.server.catalog.answer(self.command, parts, query, json.loads(body or "{}"))

    def is_allowed(self, body):
        given = self.headers.get("Authorization", "")
        match self.server.demand:
            case "token":
                return given == f"Bearer {TOKEN}"
            case "oauth":
                token = given.removeprefix("Bearer ")
                self.uses_left[token] = self.uses_left.get(token, 0) - 1
                return self.uses_left[token] >= 0
            case "signature":
                return "SignedHeaders=" in given and given.endswith(self.signature(given, body))
        return True

    def signature(self, given, body):
        names = given.split("SignedHeaders=")[1].split(",")[0].split(";")
        url = f"http://{self.headers['Host']}{self.path}"
        request = AWSRequest(self.command, url, {name: self.headers[name] for name in names}, body)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = SigV4Auth(KEYS, "glue", "eu-west-1")
        return signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)

    def log_message(self, *_):
        pass


def start(demand, warehouse):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Request)
    server.catalog, server.demand = Catalog(warehouse), demand
    return server


def serve(demand, warehouse):
    server = start(demand, warehouse)
    print("listening on {}:{}".format(*server.server_address), file=sys.stderr, flush=True)
    server.serve_forever()
