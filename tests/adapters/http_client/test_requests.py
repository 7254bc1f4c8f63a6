import pytest

from chalicelib.ports.http import HttpCallError, HttpResponse
from tests.adapters.http_client.http_server import LOOPBACK, ScriptedServer, build_response


def test_request_has_configured_content_and_minimal_default_headers(run_steps):
    server = ScriptedServer(
        [build_response("Retry-After: 7", "Location: /new", "Content-Type: text/plain", status=429, body=b"later")]
    )
    reply = run_steps(server, server.send_request(headers={"X-Job": "Résumé"}, body=b"{}"))
    assert reply == HttpResponse(429, b"later", retry_after="7", location="/new", content_type="text/plain")
    assert set(server.requests[0].split("\r\n")) == {
        "POST / HTTP/1.1",
        f"Host: site.test:{server.port}",
        "User-Agent: Slotwise",
        "X-Job: Résumé",
        "Accept: */*",
        "Content-Length: 2",
        "",
        "{}",
    }


def test_request_is_signed_after_connection_is_acquired(run_steps):
    server = ScriptedServer([])
    run_steps(
        server,
        server.send_request(body=b"{}", sign=lambda: {"dials": str(len(server.connect_attempts)), "signature": "v1,x"}),
    )
    assert server.requests[0].endswith("\r\nContent-Length: 2\r\ndials: 1\r\nsignature: v1,x\r\n\r\n{}")


@pytest.mark.parametrize(("method", "has_length"), [("POST", True), ("DELETE", True), ("GET", False), ("HEAD", False)])
def test_empty_body_has_content_length_where_servers_expect_it(run_steps, method, has_length):
    server = ScriptedServer([build_response()])
    run_steps(server, server.send_request(method=method))
    assert ("Content-Length: 0\r\n" in server.requests[0]) == has_length


def test_configured_headers_replace_defaults(run_steps):
    server = ScriptedServer([])
    run_steps(server, server.send_request(headers={"user-agent": "mine", "content-type": "text/csv"}, body=b"a"))
    assert "Slotwise" not in server.requests[0]
    assert "text/csv" in server.requests[0]


def test_configured_framing_headers_are_replaced_by_actual_length(run_steps):
    server = ScriptedServer([])
    run_steps(
        server, server.send_request(headers={"Content-Length": "500", "transfer-encoding": "chunked"}, body=b"abc")
    )
    assert "Content-Length: 3\r\n" in server.requests[0]
    assert "chunked" not in server.requests[0]


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("/a%2fb/%7E/../c//d?sig=a%2Bb%3d&q=a+b|c", "/a%2fb/%7E/../c//d?sig=a%2Bb%3d&q=a+b|c"),
        ("/é x?q=ü y#part", "/%C3%A9%20x?q=%C3%BC%20y"),
        ("/\ud800", "/%ED%A0%80"),
        ("?q=100%", "/?q=100%"),
        ("/a\r\nX: y", "/a%0D%0AX:%20y"),
    ],
)
def test_url_is_sent_without_normalization(run_steps, path, expected_path):
    server = ScriptedServer([])
    run_steps(server, server.send_request(f"http://site.test:PORT{path}"))
    assert server.requests[0].startswith(f"POST {expected_path} HTTP/1.1\r\n")


def test_international_host_name_is_idna_encoded(run_steps):
    server = ScriptedServer([])
    server.dns_records["xn--bcher-kva.test"] = [LOOPBACK]
    run_steps(server, server.send_request("HTTP://Bücher.test:PORT/%7e?a"))
    assert server.requests[0].startswith("POST /%7e?a HTTP/1.1\r\nHost: xn--bcher-kva.test:")


def test_redirects_cookies_and_proxies_are_ignored(run_steps, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://proxy.test")
    server = ScriptedServer(
        [build_response("Set-Cookie: a=" + "b" * 20_000), build_response("Location: /elsewhere", status=307)]
    )
    assert run_steps(server, server.send_request(), server.send_request()).status == 307
    assert len(server.requests) == 2
    assert "Cookie" not in server.requests[1]


@pytest.mark.parametrize(
    ("url", "options", "expected_error"),
    [
        ("ftp://site.test/", {}, "must begin with http"),
        ("http:///path", {}, "must begin with http"),
        ("http://site .test/", {}, "without spaces"),
        ("http://site.test:99999/", {}, "host and port"),
        ("http://[::1/", {}, "host and port"),
        ("http://:80/", {}, "not valid"),
        ("http://2130706433/", {}, "usual form"),
        ("http://missing.test/", {}, "missing.test was not found in DNS"),
        ("http://8.8.8.8/", {}, "Could not connect to 8.8.8.8: Connection refused"),
        ("http://site.test:PORT", {"headers": {"X": "a\r\nY: b"}}, "control character"),
        ("http://site.test:PORT", {"headers": {"Content-Length ": "9"}}, "header's name"),
        ("http://site.test:PORT", {"method": "GET /"}, "method"),
        ("http://a:b@site.test:PORT", {}, "a login"),
    ],
)
def test_unsendable_request_reports_cause(run_steps, url, options, expected_error):
    server = ScriptedServer([])
    with pytest.raises(HttpCallError, match=expected_error):
        run_steps(server, server.send_request(url, **options))
    assert server.requests == []
