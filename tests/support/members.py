"""Reading /v1/ring, and scripted members that speak the protocol of docs/membership.md."""

import hmac
import json
import secrets
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .client import fetch
from .waiting import wait_until

HEALTH = "/v1/peer/health"
EMPTY_FAILURE = struct.pack("<3Q", 4, 0, 0x2D06800538D394C2)  # A frame's kind, length and XXH3.


def ring(node):
    reply = node.admin("/v1/ring")
    assert reply.status == 200, reply
    return reply.json()


def members(node, field):
    """That field of every member, by id."""
    return {member["id"]: member[field] for member in ring(node)["members"]}


def await_members(nodes, field, **expected):
    for node in nodes:
        try:
            wait_until(lambda node=node: members(node, field) == expected)
        except AssertionError:
            assert members(node, field) == expected


def await_all_up(nodes):
    """Returns the digest of the ring that they then share."""
    await_members(nodes, "health", **{node.settings["node_id"]: "up" for node in nodes})

    def shared_digest():
        """A member is up a moment before the ring has its weight and zone."""
        digests = {ring(node)["digest"] for node in nodes}
        return len(digests) == 1 and digests.pop()

    return wait_until(shared_digest, "the nodes to agree on the ring")


def mac(secret, *parts):
    lines = (part if isinstance(part, bytes) else part.encode() for part in parts)
    return hmac.new(secret, b"".join(line + b"\n" for line in lines), "sha256").hexdigest()


def card(node_id, **changes):
    node = {"id": node_id, "url": "", "zone": "", "weight": 100, "run": 1, "leaving": False}
    return {
        "format": 1,
        "node": node | changes,
        "placement_version": 1,
        "replicas": 1,
        "ring": "0",
        "origins": {},
    }


def check(node, secret, body, age=0):
    """Sends a health check. If it is answered, the answer must prove the secret."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    claims = f"1 test * {int((time.time() - age) * 1000)} {secrets.token_hex(8)}"
    proof = mac(secret, "request", claims, "POST", HEALTH, "", body)
    reply = fetch(node.url + HEALTH, "POST", {"Nearshard-Proof": f"{claims} {proof}"}, body)
    if reply.status == 200:
        assert reply.headers["nearshard-proof"] == mac(secret, "reply", proof, reply.body)
    return reply


class ScriptedMembers(ThreadingHTTPServer):
    """Answers health checks as whichever member they are meant for, and declines all else."""

    request_queue_size = 256

    def __init__(self, secret):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.secret = secret
        self.changes = {}  # To every card's node.
        self.gate = None
        self.asked, self.heard = [], []  # For whom each check was; its headers and body.
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, request, client_address):
        """A node that stops hangs up in mid-request."""

    def close(self):
        if self.gate:
            self.gate.open()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        request = self.rfile.read(int(self.headers["Content-Length"]))
        _, _, receiver, _, _, proof = self.headers["Nearshard-Proof"].split()
        if not self.path.endswith(HEALTH):
            first = EMPTY_FAILURE + bytes(8)
            self.answer(proof, EMPTY_FAILURE + mac(server.secret, "reply", proof, first).encode())
            return
        server.heard.append((self.headers, request))
        server.asked.append(receiver)
        if server.gate:
            server.gate.wait()
        origins = json.loads(request)["origins"]
        body = json.dumps(card(receiver, **server.changes) | {"origins": origins}).encode()
        self.answer(proof, body)

    def answer(self, proof, body):
        self.send_response(200)
        self.send_header("Nearshard-Proof", mac(self.server.secret, "reply", proof, body))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
