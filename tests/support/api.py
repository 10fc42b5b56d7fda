"""Calling a box's HTTP API."""

import httpx

from chidori_proto.v1 import admin_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub


def sign_in_link(box, token=None):
    """Return a new sign-in link. With the operator's token, this turns the API on."""
    with box.channel(token) as channel:
        return AdminStub(channel).CreateSignInLink(admin_pb2.CreateSignInLinkRequest()).url


def new_token(box, name, role):
    with box.channel() as channel:
        return AdminStub(channel).CreateToken(admin_pb2.CreateTokenRequest(token={"name": name, "role": role})).secret


def http_url(box):
    """Turn the API of a running daemon on, and return where it listens."""
    sign_in_link(box)
    with box.channel() as channel:
        return AdminStub(channel).Status(admin_pb2.StatusRequest()).http_url


def client(box, token=None, **options):
    """Return a client with the operator's token, or with this one. An empty token means none."""
    token = box.token if token is None else token
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    options = {"verify": False} | options  # Loading the system's certificates is slow, and plain HTTP needs none.
    return httpx.Client(base_url=http_url(box), headers=headers, timeout=40, trust_env=False, **options)


def browser_token(box, run_id, issuer=None, **terms):
    with client(box, issuer) as http:
        return body_of(http.post(f"/v1/runs/{run_id}/tokens", json=terms), 201)["token"]


def body_of(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response):
    """Return the status and the reason of an error, which must have the documented shape."""
    assert response.headers["content-type"] == "application/json"
    (error,) = response.json().values()
    assert error.keys() == {"reason", "message"}
    return response.status_code, error["reason"]
