"""SeaweedFS as an S3 server on loopback."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import s3fs

from harness.servers import HOST, free_port

BUCKET, KEY, SECRET = "shop", "tester", "not-a-secret"
_PARTS = ("master", "volume", "filer", "s3")


@contextmanager
def object_store(folder: Path) -> Iterator[tuple[s3fs.S3FileSystem, dict[str, str]]]:
    """A client of a store with one empty bucket, and the environment that leads others to it."""
    ports = {f"{part}.port{kind}": free_port() for part in _PARTS for kind in ("", ".grpc")}
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (users := folder / "users.json").write_text(
        json.dumps({"identities": [user | {"actions": ["Admin"]}]})
    )
    options = ports | {"dir": folder, "ip": HOST, "ip.bind": HOST, "s3.config": users}
    options |= {"s3.port.iceberg": 0, "master.telemetry": "false", "master.volumeSizeLimitMB": 8}
    options |= {"master.raftHashicorp": "true", "volume.max": 20}
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    url = f"http://{HOST}:{ports['s3.port']}"
    environment = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": HOST,
    }
    with (folder / "output").open("wb") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)
    try:
        _wait_for(ports["s3.port"], server)
        client = s3fs.S3FileSystem(
            key=KEY, secret=SECRET, endpoint_url=url, use_listings_cache=False
        )
        client.mkdir(BUCKET)
        yield client, environment
    finally:
        server.kill()
        server.wait()


def _wait_for(port: int, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError("SeaweedFS did not start.")
