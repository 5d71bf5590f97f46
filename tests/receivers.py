"""Receivers for tests, on loopback: a real Alertmanager, a web server and a mail server."""

import email.policy
import json
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread

from tests.broker import free_port
from tests.service.cluster import wait_for
from tests.service.workers import fetch

PROGRAM = "prometheus-alertmanager"


class Inbox(ThreadingHTTPServer):
    """It answers with `status`, and keeps the JSON of the posts that it accepts."""

    def __init__(self, tls=None):
        """With `tls`, a folder, it speaks HTTPS under a `cert.pem` that it makes there."""
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem"
            command += " -subj /CN=inbox -addext subjectAltName=IP:127.0.0.1"
            subprocess.run(command.split(), cwd=tls, check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls / "cert.pem", tls / "key.pem")
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.status, self.posts, self.tries = 200, [], 0
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Mailbox(ThreadingTCPServer):
    """Speaks as much SMTP as a sender needs, and keeps the mails."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _MailHandler)
        self.mails, self.address = [], f"127.0.0.1:{self.server_address[1]}"
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    __exit__ = Inbox.__exit__


class _MailHandler(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mails.append(email.message_from_bytes(text, policy=email.policy.SMTP))
            self.wfile.write(b"250 ok\r\n")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.tries += 1
        if (status := self.server.status) < 300:
            self.server.posts.append(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(b"ok")

    def log_message(self, *_):
        pass


@contextmanager
def alertmanager(inbox):
    """Gives its URL. It hands each alert on to the inbox at once, and is in no cluster."""
    timing = {"group_by": ["dedup_key"], "group_wait": "0s", "group_interval": "1s"}
    receiver = {"name": "inbox", "webhook_configs": [{"url": inbox.url, "send_resolved": True}]}
    config = {"route": {"receiver": "inbox", **timing}, "receivers": [receiver]}
    address = f"127.0.0.1:{free_port()}"
    command = [PROGRAM, "--config.file=config.yml", "--storage.path=data", "--log.level=error"]
    command += [f"--web.listen-address={address}", "--cluster.listen-address="]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yml").write_text(json.dumps(config))
        with subprocess.Popen(command, cwd=folder) as process:
            try:
                wait_for(lambda: fetch(f"http://{address}/-/ready")[0] == 200)
                yield f"http://{address}"
            finally:
                process.kill()


def firing(url):
    return json.loads(fetch(f"{url}/api/v2/alerts")[1])
