from chalicelib.net.smtp import SmtpClient


def create_smtp_connection(harness, server, name="relay"):
    """Create a connection to the SMTP server `server`, and return the connection's name."""
    harness.replace_ports(smtp=SmtpClient(server.tls))
    secret = server.login and server.login[1]
    connection = {"name": name, "kind": "smtp", "url": server.url, "from": "jobs@example.com", "secret": secret}
    return harness.admin.post("/connections", connection)["name"]


def list_subjects(server):
    return [message["Subject"].removeprefix("[Slotwise] ") for message in server.messages]
