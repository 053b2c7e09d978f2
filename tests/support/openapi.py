"""Makes requests as docs/openapi.yaml describes them, and holds each reply to it."""

import json
from dataclasses import dataclass
from fnmatch import fnmatch
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import yaml
from jsonschema import Draft202012Validator

from .client import fetch
from .node import ROOT

FRAMING = {"date", "server", "connection", "content-length", "content-type", "transfer-encoding"}


def load():
    """As JSON would give it, with nothing shared through anchors."""
    text = (ROOT / "docs/openapi.yaml").read_text()
    return json.loads(json.dumps(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))))


def tighten(part, document):
    """Resolves references, and forbids members that the file does not name."""
    if isinstance(part, list):
        return [tighten(item, document) for item in part]
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        _, components, kind, name = part["$ref"].split("/")
        return tighten(document[components][kind][name], document)
    closed = {"additionalProperties": False} if "properties" in part else {}
    return closed | {key: tighten(value, document) for key, value in part.items()}


def validate(value, schema):
    checker = Draft202012Validator.FORMAT_CHECKER
    Draft202012Validator(schema, format_checker=checker).validate(value)


@dataclass
class Operation:
    method: str
    path: str
    listeners: list
    schemes: set
    parameters: dict
    bodies: dict
    responses: dict

    def promises(self):
        """What must be seen to work: each listener, parameter, kind of body and of success."""
        yield from (f"on {listener}" for listener in self.listeners)
        yield from (f"parameter {name}" for name in self.parameters)
        yield from (f"body {kind}" for kind in self.bodies)
        for status, response in self.responses.items():
            if status < "4":
                yield from (f"{status} {kind}" for kind in response.get("content", [None]))


def read_operations():
    document = load()
    operations = {}
    for path, item in tighten(document["paths"], document).items():
        servers = item.pop("servers", document["servers"])
        shared = item.pop("parameters", [])
        for method, part in item.items():
            operations[part["operationId"]] = Operation(
                method.upper(),
                path,
                [server["url"].strip("{}") for server in servers],
                {name for choice in part.get("security", document["security"]) for name in choice},
                {one["name"]: one for one in shared + part.get("parameters", [])},
                part.get("requestBody", {}).get("content", {}),
                part["responses"],
            )
    return operations


def spell(value, explode):
    if isinstance(value, list):
        return value if explode else ",".join(map(str, value))
    return json.dumps(value) if isinstance(value, bool) else str(value)


def check_headers(reply, described):
    for name, header in described.items():
        value = reply.headers[name]
        assert value is not None or not header.get("required"), f"no {name} in {reply}"
        if value is not None:
            validate(
                int(value) if header["schema"]["type"] == "integer" else value, header["schema"]
            )
    unknown = {name.lower() for name in reply.headers} - FRAMING - set(map(str.lower, described))
    assert not unknown, f"headers that are not described: {unknown}"


def parse_body(reply, kind, schema):
    if kind == "application/xml":
        root = ElementTree.fromstring(reply.body)
        assert root.tag == schema["xml"]["name"]
        return {child.tag: child.text for child in root}
    return reply.json() if kind.endswith("json") else reply.text


def check_reply(operation, reply):
    """Returns the kind of content that it was described as, if any."""
    responses = operation.responses
    response = responses.get(str(reply.status)) or responses.get(f"{reply.status // 100}XX")
    assert response, f"a status that is not described: {reply}"
    check_headers(reply, response["headers"])
    if "content" not in response:
        return None
    given = reply.headers.get_content_type()
    kind = next((kind for kind in response["content"] if fnmatch(given, kind)), None)
    assert kind, f"a type that is not described: {reply}"
    schema = response["content"][kind].get("schema")
    if schema and operation.method != "HEAD":
        validate(parse_body(reply, kind, schema), schema)
    return kind


class Api:
    """api(operationId, body, **parameters), with _ for - in the name of a parameter."""

    def __init__(self, node, headers=None):
        self.node, self.headers = node, headers or {}
        self.operations = read_operations()
        self.seen = set()

    def __call__(self, name, body=None, /, status=200, on=None, extra=None, **given):
        operation = self.operations[name]
        listener = on or operation.listeners[0]
        given = {key.replace("_", "-"): value for key, value in given.items()}
        places = {"path": {}, "query": {}, "header": {}}
        for key, value in given.items():
            parameter = operation.parameters[key]
            validate(value, parameter["schema"])
            places[parameter["in"]][key] = spell(value, parameter.get("explode", True))
        segments = {key: quote(value, safe="") for key, value in places["path"].items()}
        query = urlencode(places["query"], doseq=True)
        target = operation.path.format(**segments) + (query and f"?{query}")
        headers = (self.headers if extra is None else extra) | places["header"]
        used = {f"on {listener}", *(f"parameter {key}" for key in given)}
        if body is not None:
            headers["Content-Type"], body = self._encode(operation, body)
            used.add(f"body {headers['Content-Type']}")

        url = self.node.url if listener == "data" else self.node.admin_url
        reply = fetch(url + target, operation.method, headers, body)
        assert reply.status == status, reply
        used.add(f"{status} {check_reply(operation, reply)}")
        if status < 400:
            self.seen |= {(name, what) for what in used}
        return reply

    @staticmethod
    def _encode(operation, body):
        if isinstance(body, bytes):
            return "application/octet-stream", body
        kind = next(kind for kind, content in operation.bodies.items() if "schema" in content)
        validate(body, operation.bodies[kind]["schema"])
        return kind, json.dumps(body) if kind.endswith("json") else urlencode(body, doseq=True)

    def unseen(self):
        items = self.operations.items()
        return {(name, what) for name, one in items for what in one.promises()} - self.seen
