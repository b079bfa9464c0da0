"""The shop's tools as an HTTP service. It prints its port."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

import shop


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(shop.get_order(self.path.rpartition("/")[2]))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(shop.refund_order(**json.loads(body)))

    def answer(self, text: str) -> None:
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
