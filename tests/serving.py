"""A stand-in for an OpenAI-compatible server, on loopback, whose answers and failures a test decides."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def says(content, finish="stop", **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **fields}, "finish_reason": finish}
    return 200, {}, {"object": "chat.completion", "choices": [choice]}


def fails(status, text="Sorry.", **headers):
    return status, {name.replace("_", "-"): value for name, value in headers.items()}, {"error": {"message": text}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {}, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append({"body": body, "headers": self.headers, "path": self.path, "at": time.monotonic()})
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
        answer = server.answer(body)
        with server.lock:
            server.busy -= 1
        if answer is not None:  # None drops the connection.
            self._send(*answer)

    def _send(self, status, headers, content):
        """The content is JSON, or else pieces of bytes."""
        with suppress(ConnectionError):
            self.send_response(status)
            for pair in headers.items():
                self.send_header(*pair)
            self.end_headers()
            for piece in [json.dumps(content).encode()] if isinstance(content, dict) else content:
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer, self.models, self.requests = lambda body: says("look"), ["only"], []
        self.lock, self.busy, self.busiest = threading.Lock(), 0, 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answers_in_turn(self, *answers):
        waiting = list(answers)
        self.answer = lambda body: waiting.pop(0)

    def stop(self):
        self.shutdown()
        self.server_close()
