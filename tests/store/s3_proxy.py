"""An HTTP proxy on loopback, in front of the tests' S3 server, that injects faults."""

import http.client
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class S3Proxy(ThreadingHTTPServer):
    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream_address = urlsplit(upstream_url).netloc
        self.removed_headers = set()
        # Each is applied to one request: "stall" or "reset", then "_request" or "_response".
        # A status code is sent in place of the upstream's response, and None forwards normally.
        self.faults = []
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            self.send_error(fault)
            return
        action, _, phase = (fault or "").partition("_")
        if phase != "request":
            response, content = self._forward_request(body)
        if action == "stall":
            self.server.closed.wait()
        elif action == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        else:
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request

    def log_message(self, *_):
        pass

    def _forward_request(self, body):
        removed = self.server.removed_headers
        headers = {name: v for name, v in self.headers.items() if name.lower() not in removed}
        connection = http.client.HTTPConnection(self.server.upstream_address)
        try:
            connection.request(self.command, self.path, body, headers)
            response = connection.getresponse()
            return response, response.read()
        finally:
            connection.close()
