"""A web server on loopback in Wikimedia's layout, with the faults of real ones on demand."""

import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler

from tests.support.loopback import LoopbackServer


class MirrorServer(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.files = {}
        self.requests = []
        self.sent_bytes = 0
        self.cut_at = []
        """Connections for data files are cut at each of these offsets in turn."""
        self.statuses = []
        self.data_statuses = []
        """These work like `statuses`, but for data files only."""
        self.ignores_ranges = False
        self.delay = 0
        self.connections = self.most_connections = 0
        self.lock = threading.Lock()

    def handle_error(self, request, client_address):
        """Ignores the error, since clients hang up on purpose."""

    def add_dump(self, date, parts, wiki="enwiki", status="done", sha1=None):
        listed = {}
        for number, content in enumerate(parts, 1):
            name = f"{wiki}-{date}-pages-articles{number}.xml-p{number}p{number + 1}.bz2"
            self.files[f"/{wiki}/{date}/{name}"] = content
            digest = sha1 or hashlib.sha1(content).hexdigest()
            listed[name] = {"size": len(content), "url": f"/{wiki}/{date}/{name}", "sha1": digest}
        jobs = {"articlesdump": {"status": status, "files": listed}, "articlesdumprecombine": {"status": "waiting"}}
        self.files[f"/{wiki}/{date}/dumpstatus.json"] = json.dumps({"version": "0.8", "jobs": jobs}).encode()
        index = self.files.get(f"/{wiki}/", b'<html><a href="../">../</a><a href="latest/">latest/</a>')
        self.files[f"/{wiki}/"] = index + f'\n<a href="{date}/">{date}/</a>'.encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror = self.server
        mirror.requests.append((self.path, self.headers))
        with mirror.lock:
            mirror.connections += 1
            mirror.most_connections = max(mirror.most_connections, mirror.connections)
        time.sleep(mirror.delay)
        with mirror.lock:
            mirror.connections -= 1

        statuses = mirror.statuses or (mirror.data_statuses if self.path.endswith(".bz2") else [])
        if statuses or self.path not in mirror.files:
            self.send_error(statuses.pop(0) if statuses else 404)
            return
        content = mirror.files[self.path]
        start, end = 0, len(content)
        asked = None if mirror.ignores_ranges else re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked:
            start, end = int(asked[1]), min(end, int(asked[2] or end) + 1)
        self.send_response(200 if not asked else 206 if start < end else 416)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(content)}")
        self.send_header("Content-Type", "text/html" if content.startswith(b"<html") else "application/octet-stream")
        self.send_header("Content-Length", str(max(0, end - start)))
        self.send_header("ETag", f'"{hashlib.md5(content).hexdigest()}"')
        self.end_headers()
        if mirror.cut_at and self.path.endswith(".bz2"):
            end = mirror.cut_at.pop(0)
        mirror.sent_bytes += len(content[start:end])
        self.wfile.write(content[start:end])

    def log_message(self, *arguments):
        pass
