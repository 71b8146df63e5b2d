"""What a JWT and a rate limit add to a request."""

import json
import subprocess
import time
from base64 import urlsafe_b64encode
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from statistics import median

import manifests
from compare import measure
from load import SMALL
from report import number, spread, table
from rig import HOST, Rig


def encode(data: bytes) -> str:
    return urlsafe_b64encode(data).decode().rstrip("=")


def issue(rig: Rig) -> tuple[str, str]:
    """An RS256 token, and the set with its key."""

    def openssl(*arguments: str, given: bytes = b"") -> bytes:
        return subprocess.run(["openssl", *arguments], input=given, check=True, capture_output=True).stdout

    key = str(rig.work / "jwt.key")
    openssl("genrsa", "-out", key, "2048")
    modulus = bytes.fromhex(openssl("rsa", "-in", key, "-noout", "-modulus").decode().split("=")[1])
    claims = {"iss": "bench", "aud": "shop", "sub": "ann", "role": "admin", "exp": int(time.time()) + 86400}
    signed = ".".join(encode(json.dumps(part).encode()) for part in [{"alg": "RS256"}, claims])
    signature = openssl("dgst", "-sha256", "-sign", key, given=signed.encode())
    return f"{signed}.{encode(signature)}", json.dumps({"keys": [{"kty": "RSA", "n": encode(modulus), "e": "AQAB"}]})


def run(rig: Rig, rounds: int) -> None:
    token, keys = issue(rig)
    workload = replace(SMALL, flags=(*SMALL.flags, f"--header=authorization: Bearer {token}"))
    with rig.propylon() as plain, rig.propylon(manifests.guards(keys)) as guarded:
        plain.name, guarded.name = "None", "JWT and a rate limit"
        with closing(HTTPConnection("127.0.0.1", guarded.ports["plain"], timeout=30)) as stranger:
            stranger.request("GET", workload.path, headers={"host": HOST})
            if stranger.getresponse().status != 401:
                raise SystemExit("a request without a token was not refused, so the policies are not in force")
        results = measure(rig, [plain, guarded], workload, rounds)
    rows = [
        [name, spread([each.cpu_us for each in samples]), number(median(each.per_second for each in samples))]
        for name, samples in results.items()
    ]
    table("HTTP/1.1, with a bearer token", ["Policies", "CPU per request, in µs", "Requests a second"], rows)
