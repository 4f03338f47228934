"""Who may read a run, and who may steer it."""

import ssl
import subprocess
from dataclasses import replace

import httpx
import pytest

from coordinator.errors import RunError
from coordinator.web.site import Site
from sparsefleet.dashboard import Dashboard
from tests.web.conftest import bearer, serving

EVERYTHING = ["/", "/healthz", "/metrics", "/openapi.json", "/api/run", "/api/tables/devices.csv"]


def test_on_loopback_reading_is_open_and_steering_needs_the_token(api):
    assert [api.get(path).status_code for path in EVERYTHING] == [200] * len(EVERYTHING)
    token = api.url.partition("token=")[2]
    for headers in ({}, bearer("x" * 32), {"Authorization": b"Bearer \xff"}, {"Cookie": f"token={token}"}):
        assert api.post(f"/api/run/stop?token={token}", headers=headers).status_code == 401
    answer = api.post("/api/run/stop", headers=api.bearer)
    assert (answer.status_code, answer.json()["detail"]) == (409, "no coordinator is at work on this run")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.example:80"},
        {"Host": "["},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_another_site_can_neither_read_nor_steer(api, headers):
    answers = [api.get(path, headers=headers | api.bearer) for path in [*EVERYTHING, "/api/events"]]
    answers.append(api.post("/api/run/stop", headers=headers | api.bearer))
    assert {answer.status_code for answer in answers} == {403}


def test_a_link_and_a_tunnel_open_the_page(api):
    assert api.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}).is_success
    assert api.get("/api/run", headers={"Host": "localhost:9", "Origin": "http://localhost:9"}).is_success


def test_beyond_loopback_everything_needs_the_token(finished, monkeypatch):
    monkeypatch.setattr(Site, "is_local", False)  # so that the test itself stays on loopback
    with serving(finished, Dashboard("127.0.0.1:0", insecure=True)) as client:
        assert {client.get(path).status_code for path in [*EVERYTHING, "/api/events", "/none"]} == {401}
        named = client.bearer | {"Host": "coordinator.example"}
        assert {client.get(path, headers=named).status_code for path in EVERYTHING} == {200}
        assert client.get(client.url).is_success


@pytest.mark.parametrize(
    ("address", "options", "why"),
    [
        ("0.0.0.0:8000", {}, "unencrypted"),
        ("[::]:8000", {}, "unencrypted"),
        ("localhost", {}, "HOST:PORT"),
        ("http://localhost:80", {}, "HOST:PORT"),
        ("127.0.0.1:70000", {}, "HOST:PORT"),
        ("8000", {"certificate": "none.pem"}, "No such file"),
        ("8000", {"certificate": __file__}, "not a PEM certificate"),
        ("8000", {"key": __file__}, "needs --http-cert"),
    ],
)
def test_a_bad_address_is_refused(address, options, why):
    with pytest.raises(RunError, match=why):
        Dashboard(address, **options)


def test_the_token_is_new_each_time_unless_it_is_given(monkeypatch):
    assert Dashboard(":0").site.token != Dashboard(":0").site.token
    assert Dashboard(":0").site.host == Dashboard("0").site.host == "127.0.0.1"
    monkeypatch.setenv("SPARSEFLEET_TOKEN", "a" * 16)
    assert Dashboard().site.token == "a" * 16
    assert Dashboard().site.announcement(80) == "dashboard: http://127.0.0.1:80/?token=$SPARSEFLEET_TOKEN"
    monkeypatch.setenv("SPARSEFLEET_TOKEN", "short")
    with pytest.raises(RunError, match="16 to 200"):
        Dashboard()


def test_a_port_in_use_is_told(api):
    with pytest.raises(RunError, match="already in use; choose another --http"):
        replace(Dashboard().site, port=api.base_url.port).listen()


def test_https(finished, tmp_path, program):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([program("openssl"), *request, "-out", certificate, "-keyout", key], check=True)
    with serving(finished, Dashboard("127.0.0.1:0", certificate=certificate, key=key)) as client:
        assert client.url.startswith("https://")
        assert httpx.get(
            client.url, verify=ssl.create_default_context(cafile=certificate), trust_env=False
        ).is_success
