"""A MinIO on a host of the soak's network, from which alone it can be reached."""

import os
import subprocess
from pathlib import Path

from harness import wait_until

MINIO = Path(os.environ.get("MUSTER_SERVICES", "/var/cache/muster-services")) / "minio/bin/minio"
KEY, SECRET = "example-key", "example-secret"


class Store:
    """It has one bucket, `logs`."""

    def __init__(self, host, directory):
        self.host, address = host, f"{host.address}:9000"
        self.url = f"http://{address}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
            "HOME": str(directory),
        }
        settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "BROWSER": "off", "UPDATE": "off"}
        own = {f"MINIO_{name}": value for name, value in settings.items()}
        with (directory / "minio.log").open("wb") as log:
            self.process = subprocess.Popen(
                [*host.enter, MINIO, "server", "--address", address, directory / "objects"],
                stdout=log,
                stderr=log,
                env=own | {"PATH": os.environ["PATH"], "HOME": str(directory)},
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    def send(self, path, *words):
        """Gives the HTTP status of a PUT."""
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY}:{SECRET}"]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        curl = ["curl", "-s", "--noproxy", "*", "-o", "/dev/null", "-w", "%{http_code}", *signing]
        return self.host.run(*curl, "-X", "PUT", *words, f"{self.url}/{path}", check=False)

    def wait_until_ready(self):
        wait_until(lambda: self.send("logs", "--retry-connrefused", "--retry", 1) == "200", "MinIO")

    def put(self, key, path):
        status = self.send(f"logs/{key}", "--upload-file", path)
        assert status == "200", f"MinIO answered {status}"
