"""Tests with a private CA that has no key usage extension, as `openssl req -x509` creates it.

Python's default checks would reject this CA.
"""

import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.cli.processes import run_server, run_slotwise
from tests.infra.http_sink import run_http_sink
from tests.support.smtp_server import run_smtp_server


@pytest.fixture
def authority(tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Private")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    ).public_bytes(pem)
    (tmp_path / "ca.pem").write_bytes(certificate)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return trustme.CA.from_pem(
        certificate, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def run_https_sink(authority):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    return run_http_sink(tls)


def test_http_and_smtp_clients_trust_only_configured_ca(authority, tmp_path):
    def run_command(*arguments):
        result = run_slotwise(tmp_path, *arguments)
        return result.code, result.stdout + result.stderr

    def create_and_run_job(name, *flags):
        assert (create_result := run_command("jobs", "create", name, *flags))[0] == 0, create_result
        return run_command("jobs", "run", name, "--wait")

    with (
        run_server(tmp_path),
        run_https_sink(authority) as (trusted_url, calls),
        run_https_sink(trustme.CA()) as (untrusted_url, _),
        run_smtp_server(authority=authority) as mail_server,
    ):
        assert (create_and_run_job("ours", "--url", trusted_url)[0], len(calls)) == (0, 1)
        assert "was not accepted" in create_and_run_job("theirs", "--url", untrusted_url)[1]
        smtp_flags = "--kind", "smtp", "--url", mail_server.url, "--from", "jobs@example.com"
        assert run_command("connections", "create", "relay", *smtp_flags)[0] == 0
        mail_result = create_and_run_job(
            "mail", "--to", "ops@example.com", "--subject", "Hello", "--connection", "relay"
        )
        assert (mail_result[0], len(mail_server.messages)) == (0, 1), mail_result


def test_cli_trusts_configured_ca(authority, tmp_path):
    with run_https_sink(authority) as (url, calls):
        run_slotwise(tmp_path, "jobs", "pause", "job", SLOTWISE_URL=url, SLOTWISE_TOKEN="token", no_proxy="*")
    assert len(calls) == 1
