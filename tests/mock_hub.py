"""A stand-in for the Hugging Face Hub on loopback, which can be made silent, down or gated."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # from a name to its files' contents
        self.revisions = {}  # from a name and a commit or a tag to the files that it had
        self.state = "up"
        self.downloads = []
        self.ended = threading.Event()

    def publish(self, name, folder, tag=None, **more):
        files = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
        self.repositories[name] = files = files | more
        commit = _sha(b"".join(files.values()))
        self.revisions[name, commit] = self.revisions[name, tag] = files
        return commit


def _sha(data):
    return hashlib.sha1(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if hub.state == "silent":
            hub.ended.wait()
        if hub.state == "down":
            return self.reply(503)
        path = unquote(urlsplit(self.path).path)
        api, name, verb, revision, file = re.match(
            r"/(api/)?(?:models/|datasets/)?([^/]+/[^/]+)/?(\w*)/?([^/]*)/?(.*)", path
        ).groups()
        if name not in hub.repositories:
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        files = hub.revisions.get((name, revision), hub.repositories[name])
        commit = _sha(b"".join(files.values()))
        if revision not in ("", "main", commit) and (name, revision) not in hub.revisions:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if api:
            tree = [{"type": "file", "path": own, "size": len(data), "oid": _sha(data)} for own, data in files.items()]
            about = {"id": name, "sha": commit, "siblings": [{"rfilename": own} for own in files]}
            return self.reply(200, body=json.dumps(tree if verb == "tree" else about).encode())
        if hub.state == "gated":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if file not in files:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            hub.downloads.append(file)
        return self.reply(200, {"X-Repo-Commit": commit, "ETag": _sha(files[file])}, files[file])

    do_HEAD = do_GET

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
