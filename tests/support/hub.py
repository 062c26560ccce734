"""A Hugging Face Hub on loopback. Like many mirrors, it cannot list a model's files."""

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

    def replace_the_real_one(self, monkeypatch, cache):
        """Points this process's huggingface_hub at this server, and at an empty cache."""
        template = self.url + "/{repo_id}/resolve/{revision}/{filename}"
        values = {"ENDPOINT": self.url, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(cache)}
        for name, value in (values | {"HF_HUB_OFFLINE": False}).items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self._answer()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append((self.command, path := unquote(url.path), self.headers))
        for ending, refusals in hub.refusals.items():
            if path.endswith(ending) and refusals:
                return *refusals.pop(0), b""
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


def _entry(name, content):
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return {"type": "file", "path": name, "size": len(content), "oid": "0", "lfs": lfs}
