"""A loopback proxy for moto's S3, so that another process can use presigned URLs. It does not verify signatures."""

import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

from chalicelib.aws import clients


class _S3ProxyHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if key := self._authorize_request("get_object"):
            stored_object = self.server.s3.get_object(self.server.bucket, key)
            self._write_response(200, stored_object.value) if stored_object else self._write_response(404)

    def do_PUT(self):
        content, bucket = self.rfile.read(int(self.headers["Content-Length"])), self.server.bucket
        if key := self._authorize_request("put_object"):
            if self.headers["If-None-Match"] and self.server.s3.get_object(bucket, key):
                self._write_response(412)
            else:
                self.server.s3.put_object(bucket, key, content)
                self._write_response(200)

    def _authorize_request(self, method):
        signed_method, key = self.server.links.get(self.path, (None, None))
        signed_headers = parse_qs(urlsplit(self.path).query).get("X-Amz-SignedHeaders", ["host"])[0].split(";")
        if signed_method == method and all(name in self.headers for name in signed_headers):
            return key
        return self._write_response(403)

    def _write_response(self, status, content=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def run_s3_proxy(s3, bucket):
    """Run the proxy, and yield the method and key of each valid presigned URL, by URL path."""
    original_presign = clients.get_s3().generate_presigned_url

    def presign_for_proxy(method, parameters, expiry_seconds):
        url = urlsplit(original_presign(method, parameters, expiry_seconds))
        path = f"{url.path}?{url.query}&{uuid.uuid4().hex}"
        proxy.links[path] = method, parameters["Key"]
        return f"http://127.0.0.1:{proxy.server_port}{path}"

    with (
        ThreadingHTTPServer(("127.0.0.1", 0), _S3ProxyHandler) as proxy,
        patch.object(clients.get_s3(), "generate_presigned_url", presign_for_proxy),
    ):
        proxy.s3, proxy.bucket, proxy.links = s3, bucket, {}
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy.links
        finally:
            proxy.shutdown()
