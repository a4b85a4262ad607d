"""What testssl.sh finds a server to offer."""

import json
import subprocess

import pytest
from support.tls import RSA, make_identity

pytestmark = pytest.mark.thorough


def test_no_weak_protocol_or_cipher_is_offered(serve, tmp_path):
    ec, rsa = make_identity(tmp_path, "ec"), make_identity(tmp_path, "rsa", key_type=RSA)
    server = serve("examples/hello", "--workers", 1, *ec.options, *rsa.options)
    host, port = server.address.split(":")
    report = tmp_path / "report.json"
    command = ["testssl", "--quiet", "--protocols", "--standard", "--warnings", "off"]
    command += ["--jsonfile", report, "--nodns", "none", "--ip", host, f"localhost:{port}"]
    subprocess.run(command, stdin=subprocess.DEVNULL, check=True, timeout=120)

    findings = {each["id"]: each for each in json.loads(report.read_text())}
    findings.pop("engine_problem", None)  # about the scanner's own openssl
    offered = {name for name, each in findings.items() if each["finding"].startswith("offered")}
    assert offered == {"TLS1_2", "TLS1_3", "cipherlist_STRONG"}
    assert {"SSLv3", "TLS1", "TLS1_1", "cipherlist_NULL", "cipherlist_AVERAGE"} <= set(findings)
    assert [each for each in findings.values() if each["severity"] not in ("OK", "INFO")] == []
