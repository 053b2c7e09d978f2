"""A stand-in for the Hugging Face Hub and its CDN, on two loopback ports.

Both are scripted origins, so hooks, gates, counts, stop() and start() work as they do there.
"""

import hashlib
import hmac
import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import parse_qsl, quote, unquote, urlencode

from .content import KIB, MIB
from .origin import Origin

LFS_SUFFIXES = (".safetensors", ".bin", ".gguf", ".npy", ".parquet")
LFS_SIZE = 512 * KIB
HASHED_SIZE = 1024 * MIB  # A larger Generated gets a made-up SHA-256.
SIGNATURE_SECONDS = 3600
JSON = "application/json; charset=utf-8"

REPOSITORY = r"(?P<id>[^/]+(?:/[^/]+)??)"
FILE_PATH = re.compile(
    rf"/(?:(?P<kind>datasets|spaces)/)?{REPOSITORY}/resolve/(?P<revision>[^/]+)/(?P<path>.+)"
)
CACHED_PATH = re.compile(
    rf"/api/resolve-cache/(?P<kind>\w+)/{REPOSITORY}/(?P<revision>[0-9a-f]{{40}})/(?P<path>.+)"
)
API_PATH = re.compile(
    rf"/api/(?P<kind>models|datasets|spaces)/{REPOSITORY}"
    r"(?:/(?P<call>revision|tree|refs|auth-check|xet-read-token)"
    r"(?:/(?P<revision>[^/]+)(?:/(?P<path>.+))?)?)?"
)


def git_id(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


@dataclass
class HubFile:
    data: object  # bytes or Generated
    lfs: bool

    @cached_property
    def etag(self):
        """The Hub's identity of the file, without quotes."""
        if not self.lfs:
            return git_id(self.data[:])
        small = len(self.data) <= HASHED_SIZE
        return hashlib.sha256(self.data[:] if small else b"%d" % len(self.data)).hexdigest()

    @property
    def xet_hash(self):
        return hashlib.sha256(b"xet" + self.etag.encode()).hexdigest()

    def entry(self, path):
        entry = {"type": "file", "oid": self.etag, "size": len(self.data), "path": path}
        if self.lfs:
            pointer = f"oid sha256:{self.etag}\nsize {len(self.data)}\n".encode()
            lfs = {"oid": self.etag, "size": len(self.data), "pointerSize": len(pointer)}
            entry |= {"oid": git_id(pointer), "lfs": lfs, "xetHash": self.xet_hash}
        return entry


@dataclass
class Repository:
    """access is "public", "gated" (only files need a token) or "private". readers are tokens."""

    kind: str
    id: str
    access: str = "public"
    readers: set = field(default_factory=set)
    branches: dict = field(default_factory=dict)
    tags: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)

    def commit(self, files, branch="main"):
        """Adds, replaces or (for None) deletes files. A new branch starts from main."""
        parent = self.branches.get(branch) or self.branches.get("main")
        tree = dict(self.commits.get(parent, {}))
        for path, data in files.items():
            if data is None:
                del tree[path]
            else:
                tree[path] = HubFile(data, path.endswith(LFS_SUFFIXES) or len(data) >= LFS_SIZE)
        commit = git_id(f"{self.kind} {self.id} {len(self.commits)}".encode())
        self.commits[commit] = tree
        self.branches[branch] = commit
        return commit

    def resolve(self, revision):
        commit = self.branches.get(revision) or self.tags.get(revision) or revision
        return commit if commit in self.commits else None

    def file(self, path, revision="main"):
        return self.commits[self.resolve(revision)][path]


class Refusal(Exception):
    def __init__(self, status, code, message, commit=None):
        self.status = status
        self.headers = {"X-Error-Code": code, "X-Error-Message": message, "X-Repo-Commit": commit}


def send_json(exchange, document, headers=None, status=200):
    body = json.dumps(document, separators=(",", ":")).encode()
    etag = f'W/"{len(body):x}-{git_id(body)[:27]}"'
    if status == 200 and exchange.headers["If-None-Match"] == etag:
        status, body = 304, b""
    exchange.respond(status, {"Content-Type": JSON, "ETag": etag, **(headers or {})}, body)


def send_file(exchange, data, headers):
    if exchange.headers["If-Match"] not in (None, headers["ETag"]):
        return exchange.respond(412)
    exchange.respond(200, {**headers, "Accept-Ranges": "bytes"}, data)
    return exchange._select_range()


class Service(Origin):
    """An origin whose regular replies come from a function. The test's hook runs after it."""

    def __init__(self, answer, **options):
        super().__init__(**options)
        self._answer = answer

    @property
    def hook(self):
        return self._answer_then_hook

    @hook.setter
    def hook(self, hook):
        self._hook = hook

    def _answer_then_hook(self, exchange):
        exchange.path, _, query = exchange.target.partition("?")
        exchange.query = dict(parse_qsl(query))
        exchange.is_file = False
        self._answer(exchange)
        if self._hook:
            self._hook(exchange)


class Hub(Service):
    """page_size: entries in a page of a tree. cdn_allows_head: signed URLs may refuse HEAD.

    A token is valid if any repository has it among its readers, or if it is in tokens.
    """

    def __init__(self, page_size=1000, cdn_allows_head=False, cdn_host="127.0.0.1", **options):
        super().__init__(self._answer_hub, **options)
        self.cdn = Service(self._answer_cdn, host=cdn_host)
        self.page_size, self.cdn_allows_head = page_size, cdn_allows_head
        self.repositories, self.tokens = {}, set()
        self._signed, self._clock = {}, 0

    def create(self, name, files=None, access="public", readers=()):
        """name is ORG/MODEL, MODEL or datasets/ORG/NAME. files become the first commit."""
        kind, _, rest = name.partition("/")
        key = (kind, rest) if kind in ("datasets", "spaces") else ("models", name)
        self.repositories[key] = Repository(*key, access, set(readers))
        self.repositories[key].commit(files or {})
        return self.repositories[key]

    def expire_signatures(self):
        """Every URL signed so far now gets 403."""
        self._clock += SIGNATURE_SECONDS + 1

    @property
    def file_bytes(self):
        """Bytes of files sent by either server, without API documents, redirects and errors."""
        return sum(each.sent for each in [*self.requests, *self.cdn.requests] if each.is_file)

    @property
    def xet_requests(self):
        return [each for each in [*self.requests, *self.cdn.requests] if "/xet-" in each.target]

    def calls(self, word):
        """The requests to the Hub itself whose target contains word."""
        return [each for each in list(self.requests) if word in each.target]

    def reset_counts(self):
        super().reset_counts()
        self.cdn.reset_counts()

    def start(self):
        self.cdn.start()
        return super().start()

    def stop(self):
        super().stop()
        self.cdn.stop()

    def open_gates(self):
        super().open_gates()
        self.cdn.open_gates()

    def close(self):
        super().close()
        self.cdn.close()

    def _answer_hub(self, exchange):
        routes = (
            (CACHED_PATH, self._send_small),
            (API_PATH, self._answer_api),
            (FILE_PATH, self._resolve),
        )
        try:
            for pattern, answer in routes:
                if match := pattern.fullmatch(exchange.path):
                    parts = {key: unquote(text or "") for key, text in match.groupdict().items()}
                    return answer(exchange, parts)
            raise Refusal(404, None, "Sorry, we can't find the page you are looking for.")
        except Refusal as refusal:
            document = {"error": refusal.headers["X-Error-Message"]}
            return send_json(exchange, document, refusal.headers, refusal.status)

    def _admit(self, exchange, parts, for_files):
        """Like the Hub, does not tell an anonymous caller whether a private repository exists."""
        token = (exchange.headers["Authorization"] or "").removeprefix("Bearer ")
        repository = self.repositories.get((parts["kind"] or "models", parts["id"]))
        known = self.tokens.union(*(each.readers for each in self.repositories.values()))
        entitled = repository and (repository.access == "public" or token in repository.readers)
        if entitled or (repository and repository.access == "gated" and not for_files):
            return repository
        if repository and repository.access == "gated":
            message = f"Access to model {repository.id} is restricted."
            raise Refusal(403 if token in known else 401, "GatedRepo", message)
        if token in known:
            raise Refusal(404, "RepoNotFound", "Repository not found")
        if token:
            raise Refusal(401, None, "Invalid credentials in Authorization header")
        raise Refusal(401, None, "Invalid username or password.")

    def _find_commit(self, repository, parts):
        if commit := repository.resolve(parts["revision"] or "main"):
            return commit
        raise Refusal(404, "RevisionNotFound", f"Invalid rev id: {quote(parts['revision'])}")

    def _find_file(self, exchange, parts):
        repository = self._admit(exchange, parts, for_files=True)
        commit = self._find_commit(repository, parts)
        if file := repository.commits[commit].get(parts["path"]):
            return repository, commit, file
        raise Refusal(404, "EntryNotFound", "Entry not found", commit)

    def _resolve(self, exchange, parts):
        repository, commit, file = self._find_file(exchange, parts)
        name = f"{repository.kind}/{repository.id}"
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{file.etag}"'}
        if file.lfs:
            self._signed[file.etag] = file
            expires = self._clock + SIGNATURE_SECONDS
            query = urlencode({"Expires": expires, "Signature": self._sign(file.etag, expires)})
            refresh = f"{self.url}/api/{name}/xet-read-token/{commit}"
            headers |= {
                "Location": f"{self.cdn.url}/bridge/{file.etag}?{query}",
                "X-Linked-Size": len(file.data),
                "X-Xet-Hash": file.xet_hash,
                "X-Xet-Refresh-Route": refresh,
                "Link": f'<{refresh}>; rel="xet-auth"',
                "Cache-Control": "no-store",
            }
            exchange.respond(302, headers, b"Found. Redirecting")
        elif repository.access == "public":
            place = f"/api/resolve-cache/{name}/{commit}/{quote(parts['path'])}"
            headers["Location"] = f"{place}?etag=%22{file.etag}%22"
            exchange.respond(307, headers, b"Temporary Redirect. Redirecting")
        else:
            self._send_small(exchange, parts)

    def _send_small(self, exchange, parts):
        _, commit, file = self._find_file(exchange, parts)
        exchange.is_file = True
        headers = {"ETag": f'"{file.etag}"', "X-Repo-Commit": commit}
        send_file(exchange, file.data, headers | {"Content-Type": "text/plain; charset=utf-8"})

    def _sign(self, etag, expires):
        return hmac.new(b"cdn key", f"{etag} {expires}".encode(), "sha256").hexdigest()

    def _answer_cdn(self, exchange):
        etag, expires = exchange.path.rpartition("/")[2], exchange.query.get("Expires")
        assert not exchange.headers["Authorization"], "a credential followed a redirect"
        valid = exchange.query.get("Signature") == self._sign(etag, expires)
        allowed = exchange.method == "GET" or self.cdn_allows_head
        if not valid or not allowed or int(expires) < self._clock:
            return exchange.respond(403, body=b"<Error><Code>AccessDenied</Code></Error>")
        file, exchange.is_file = self._signed[etag], True
        headers = {"ETag": f'"{file.xet_hash}"', "Content-Type": "application/octet-stream"}
        return send_file(exchange, file.data, headers)

    def _answer_api(self, exchange, parts):
        call = parts["call"]
        repository = self._admit(exchange, parts, call in ("auth-check", "xet-read-token"))
        if call == "auth-check":
            return exchange.respond(200, {"Content-Type": "text/plain"}, b"OK")
        if call == "refs":
            return send_json(exchange, describe_refs(repository))
        commit = self._find_commit(repository, parts)
        if call == "tree":
            return self._send_tree(exchange, repository, commit, parts["path"].strip("/"))
        if call == "xet-read-token":
            raise Refusal(400, None, "The stand-in advertises Xet, but does not serve it")
        return send_json(exchange, describe(repository, commit, "blobs" in exchange.query))

    def _send_tree(self, exchange, repository, commit, folder):
        recursive = exchange.query.get("recursive", "").lower() in ("true", "1")
        entries = list_tree(repository.commits[commit], folder, recursive)
        if folder and not entries:
            raise Refusal(404, "EntryNotFound", f"{quote(folder)} does not exist", commit)
        start = int(exchange.query.get("cursor", "at=0").removeprefix("at="))
        stop, headers = start + self.page_size, {}
        if stop < len(entries):
            query = urlencode(exchange.query | {"limit": self.page_size, "cursor": f"at={stop}"})
            headers["Link"] = f'<{self.url}{exchange.path}?{query}>; rel="next"'
        send_json(exchange, entries[start:stop], headers)


def list_tree(files, folder, recursive):
    """Folders come first, as they do on the Hub, so the listing is not in the order of names."""
    folders = {path[:at] for path in files for at, letter in enumerate(path) if letter == "/"}
    entries = [
        {"type": "directory", "oid": git_id(path.encode()), "size": 0, "path": path}
        for path in sorted(folders)
    ] + [files[path].entry(path) for path in sorted(files)]
    prefix = folder + "/" if folder else ""
    return [
        entry
        for entry in entries
        if entry["path"].startswith(prefix)
        and (recursive or "/" not in entry["path"][len(prefix) :])
    ]


def describe(repository, commit, with_sizes):
    return {
        "id": repository.id,
        "sha": commit,
        "private": repository.access == "private",
        "gated": repository.access == "gated" and "manual",
        "lastModified": "2024-01-02T03:04:05.000Z",
        "tags": [],
        "siblings": [
            {"rfilename": path, **({"size": len(file.data)} if with_sizes else {})}
            for path, file in sorted(repository.commits[commit].items())
        ],
    }


def describe_refs(repository):
    def refs(folder, commits):
        return [
            {"name": name, "ref": f"refs/{folder}/{name}", "targetCommit": commit}
            for name, commit in commits.items()
        ]

    branches, tags = refs("heads", repository.branches), refs("tags", repository.tags)
    return {"branches": branches, "tags": tags, "converts": []}
