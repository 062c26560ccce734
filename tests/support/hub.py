"""A Hugging Face Hub on loopback. It takes uploads, and like many mirrors it cannot list a model's tree."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.loopback import LoopbackServer

COMMIT = "c0ffee" + 34 * "0"
PAGE_ENTRIES = 3


class Hub(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.repositories = {}
        """Each repository's files by their paths. A data set's name starts with `datasets/`."""
        self.cards = {}
        self.refusals = {}
        """The statuses and headers that the next requests get, by the end of their path."""
        self.requests = []
        self.private = set()
        self.large_files = {}
        """What was uploaded by Git LFS, by its SHA-256."""

    def replace_the_real_one(self, monkeypatch, cache):
        """Points this process's huggingface_hub at this server, and at an empty cache."""
        template = self.url + "/{repo_id}/resolve/{revision}/{filename}"
        values = {"ENDPOINT": self.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(cache)}
        for name, value in (values | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_XET": True}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self._answer()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_GET

    def _answer(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append((self.command, path := unquote(url.path), self.headers))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        for ending, refusals in hub.refusals.items():
            if path.endswith(ending) and refusals:
                return *refusals.pop(0), b""
        if self.command in ("POST", "PUT") or path.startswith("/api/models/"):
            status, answer = _answer_uploader(hub, path, body)
            return status, {}, json.dumps(answer).encode()
        file = re.fullmatch(rf"/(.+)/resolve/(?:main|{COMMIT})/(.+)", path)
        if file and (content := hub.repositories.get(file[1], {}).get(file[2])) is not None:
            return 200, {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(content).hexdigest()}"'}, content
        api = re.fullmatch(r"/api/(datasets/[^/]+/[^/]+)/(revision|tree)/.+", path)
        if not api or api[1] not in hub.repositories:
            return 404, {}, b""
        if api[2] == "revision":
            return 200, {}, json.dumps({"id": api[1], "sha": COMMIT, "cardData": hub.cards.get(api[1])}).encode()
        entries = [_entry(name, content) for name, content in hub.repositories[api[1]].items()]
        end = int(parse_qs(url.query).get("cursor", [0])[0]) + PAGE_ENTRIES
        link = {"Link": f'<{hub.url}{url.path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        return 200, link, json.dumps(entries[end - PAGE_ENTRIES : end]).encode()

    def log_message(self, *arguments):
        pass


def _answer_uploader(hub, path, body):
    if path.startswith("/storage/"):
        hub.large_files[hashlib.sha256(body).hexdigest()] = body
        return 200, {}
    if path == "/api/repos/create":
        asked = json.loads(body)
        name = f"{asked['organization'] or 'me'}/{asked['name']}"
        if name in hub.repositories:
            return 409, {"error": "You already created this model repo", "url": f"{hub.url}/{name}"}
        hub.repositories[name] = {}
        if asked.get("private") or asked.get("visibility") == "private":
            hub.private.add(name)
        return 200, {"url": f"{hub.url}/{name}"}
    if path.endswith("/info/lfs/objects/batch"):
        upload = {"upload": {"href": f"{hub.url}/storage/file"}}
        return 200, {"objects": [each | {"actions": upload} for each in json.loads(body)["objects"]]}
    if path == "/api/validate-yaml":
        return 200, {}
    name, action = re.fullmatch(r"/api/models/([^/]+/[^/]+)/?(\w*).*", path).groups()
    files = hub.repositories[name]
    if action == "preupload":
        modes = {
            each["path"]: "lfs" if each["path"].endswith(".safetensors") else "regular"
            for each in json.loads(body)["files"]
        }
        return 200, {
            "files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]
        }
    if action == "commit":
        for kind, change in (json.loads(line).values() for line in body.splitlines()[1:]):
            if kind == "deletedFile":
                del files[change["path"]]
            else:
                files[change["path"]] = (
                    hub.large_files[change["oid"]] if kind == "lfsFile" else base64.b64decode(change["content"])
                )
        return 200, {"commitUrl": f"{hub.url}/{name}/commit/{COMMIT}", "commitOid": COMMIT}
    return 200, {"id": name, "private": name in hub.private, "siblings": [{"rfilename": each} for each in files]}


def _entry(name, content):
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return {"type": "file", "path": name, "size": len(content), "oid": "0", "lfs": lfs}
