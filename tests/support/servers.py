"""Real object stores and web servers, for benchmarks and tests: SeaweedFS, nginx and rclone."""

import contextlib
import json
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SERVERS = Path(__file__).resolve().parents[2] / "build/servers"
KEY, SECRET = "emlio-test", "not/a+secret"
START_TIMEOUT = 90


def installed():
    return (SERVERS / "packages.txt").exists()


def free_ports(count):
    """They are left in TIME_WAIT, so for a minute only a server that names one can get it."""

    def reserve():
        with socket.create_server(("127.0.0.1", 0)) as server:
            with socket.create_connection(server.getsockname()):
                server.accept()[0].close()
            return server.getsockname()[1]

    return [reserve() for _ in range(count)]


@contextlib.contextmanager
def running(command, folder, is_ready):
    log = Path(folder, "log")
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    env |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(folder), "no_proxy": "*"}
    with log.open("wb") as output:
        process = subprocess.Popen(
            [SERVERS / "bin" / command[0], *map(str, command[1:])],
            stdout=output,
            stderr=output,
            cwd=folder,
            env=env,
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.05)
        yield process
    finally:
        process.kill()
        process.wait()


def listening(port, address="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


class S3:
    """An endpoint, with a boto3 client of it."""

    def __init__(self, port, address="127.0.0.1"):
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        import boto3
        from botocore.config import Config

        self.port, self.address = port, address
        self.endpoint = f"http://{address}:{port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
        }
        config = Config(
            signature_version="s3v4",
            proxies={},
            retries={"max_attempts": 4},
            request_checksum_calculation="when_required",
        )
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=config,
        )

    def put(self, key, content):
        self.client.put_object(Bucket="data", Key=key, Body=content)

    def upload(self, folder, prefix):
        """Copies a folder's files, and gives their URL."""
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(
                    lambda f: self.put(f"{prefix}/{f.relative_to(folder)}", f.read_bytes()), files
                )
            )
        return f"s3://data/{prefix}"

    def is_ready(self):
        if not listening(self.port, self.address):
            return False
        with contextlib.suppress(self.client.exceptions.ClientError):
            self.client.create_bucket(Bucket="data")
        with contextlib.suppress(self.client.exceptions.ClientError):
            self.put("ready", bytes(4096))
            return True
        return False


@contextlib.contextmanager
def seaweedfs(folder, address="127.0.0.1"):
    """Gives an S3 that has the bucket "data", and its process."""
    identity = {
        "name": KEY,
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "List", "Write"],
    }
    Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.ip.bind": address,
        "s3.port.iceberg": 0,
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 64,
        "volume.minFreeSpace": "1MiB",
        "master.peers": "none",
        **ports,
    }
    s3 = S3(ports["s3.port"], address)
    with running(
        ["weed", "server", *(f"-{k}={v}" for k, v in flags.items())], folder, s3.is_ready
    ) as s3.process:
        yield s3


@contextlib.contextmanager
def nginx(folder, root, settings="", address="127.0.0.1"):
    """Serves `root` with listings, and gives its port."""
    [port] = free_ports(1)
    temporary = "".join(
        f"{kind}_temp_path {folder};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    secure = "ssl" if "ssl_certificate" in settings else ""
    Path(folder, "nginx.conf").write_text(
        f"{'user root;' if os.getuid() == 0 else ''}"
        f"daemon off; master_process off; pid {folder}/pid; error_log stderr; events {{}}"
        f"http {{ {temporary} access_log off; sendfile on; server {{"
        f"listen {address}:{port} {secure}; root {root}; autoindex on; {settings} }} }}"
    )
    command = ["nginx", "-e", "stderr", "-p", folder, "-c", f"{folder}/nginx.conf"]
    with running(command, folder, lambda: listening(port, address)):
        yield port


@contextlib.contextmanager
def rclone(folder, protocol, root, *flags):
    """Serves `root` as a gateway would serve Azure or HDFS, and gives its port."""
    [port] = free_ports(1)
    command = [
        "rclone",
        "serve",
        protocol,
        root,
        "--addr",
        f"127.0.0.1:{port}",
        "--read-only",
        *flags,
    ]
    with running(command, folder, lambda: listening(port)):
        yield port
