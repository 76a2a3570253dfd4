"""Build the Dockerfile with buildah, and run a job in the image. Needs root, buildah and debootstrap.

No registry is contacted: a minimal Debian with the Python that runs this script replaces the base image.
The image's compiled kernels are copied into the checkout, so that the tests need not compile them again.
"""

import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
BASE_IMAGE = "localhost/foldwise-base"
IMAGE = "localhost/foldwise"
CONTAINER = "foldwise"
API_KEY = "container-check-key"
START_TIMEOUT_SECONDS = 300


@contextmanager
def log_duration(step_name):
    start_time = time.monotonic()
    yield
    print(f"Container: {step_name} took {time.monotonic() - start_time:.0f} s.", flush=True)


def run_command(*command, stdin=subprocess.DEVNULL):
    """Return the standard output of `command`. Exit with all of its output if it fails."""
    process = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"{process.stdout}{process.stderr}\nFailed: {' '.join(map(str, command))}")
    return process.stdout.strip()


def build_base_image(buildah):
    """Create BASE_IMAGE from the Debian release that the Dockerfile names and this machine's Python."""
    suite = re.search(r"^FROM python:\S+-slim-(\w+)", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)[1]
    container = run_command(*buildah, "from", "scratch")
    root = Path(run_command(*buildah, "mount", container))
    (root / "etc/dpkg/dpkg.cfg.d").mkdir(parents=True)
    (root / "etc/dpkg/dpkg.cfg.d/no-fsync").write_text("force-unsafe-io\n")
    run_command("debootstrap", "--variant=minbase", suite, root)
    shutil.rmtree(root / "var/cache/apt/archives")
    shutil.copytree(
        sys.base_prefix, root / "opt/python", symlinks=True, ignore=shutil.ignore_patterns("site-packages")
    )
    # pip in the image trusts the certificate authorities that this machine trusts.
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ca-bundle.crt")
    variables = ["PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin", "PIP_CERT=/etc/ca-bundle.crt"]
    run_command(*buildah, "config", *(f"--env={variable}" for variable in variables), container)
    run_command(*buildah, "commit", "--rm", container, BASE_IMAGE)


def get_modification_times(kernel_directory):
    return {path: path.stat().st_mtime_ns for path in kernel_directory.rglob("*.nbc")}


def copy_kernels_to_checkout(kernel_directory):
    """numba names each subdirectory `<package>_<digest of its path>`, and validates a kernel by its source."""
    for package in (path.parent for path in CHECKOUT.glob("engine/**/__init__.py")):
        for source in kernel_directory.iterdir():
            if source.name.rpartition("_")[0] == package.name:
                shutil.copytree(source, package / "__pycache__", dirs_exist_ok=True)


def check_service(buildah, config, kernel_directory):
    """Run a job with the image's CMD, USER, ENV, VOLUME and HEALTHCHECK, which `config` holds."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The container shares this machine's network, so the server listens on loopback only.
    settings = {
        "HOST": "127.0.0.1",
        "PORT": port,
        "API_KEYS": API_KEY,
        "API_KEY": API_KEY,
        "LOG_LEVEL": "warning",
    }
    options = [f"--env=FOLDWISE_{name}={value}" for name, value in settings.items()]
    in_container = [*buildah, "run", *options, CONTAINER, "--"]

    def is_healthy():
        command = [*in_container, "sh", "-c", config["Healthcheck"]["Test"][1]]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0

    built_kernels = get_modification_times(kernel_directory)
    assert built_kernels, "The build compiled no kernels."
    assert run_command(*in_container, "id", "-u") != "0", "The image runs as root."
    assert not is_healthy(), "The health check passes with no server."

    # The shell prints its pid, which the server inherits: chroot isolation has no pid namespace.
    command = [*in_container, "sh", "-c", 'echo $$; exec "$@"', "sh", *config["Cmd"]]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as server:
        server_pid = int(server.stdout.readline())
        try:
            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while not is_healthy():
                assert server.poll() is None and time.monotonic() < deadline, "The server is not healthy."
                time.sleep(0.5)
            client = f"foldwise run - --target harvest --json --report report.html --url 127.0.0.1:{port}"
            with (CHECKOUT / "examples/harvest.csv").open() as table:
                job = json.loads(run_command(*in_container, *client.split(), stdin=table))
            os.kill(server_pid, signal.SIGTERM)
            assert server.wait(60) == 0, "SIGTERM did not stop the server cleanly."
        finally:
            if server.poll() is None:
                with suppress(ProcessLookupError):
                    os.kill(server_pid, signal.SIGKILL)

    rmse = job["result"]["metrics"]["rmse"]
    assert rmse["estimate"] < rmse["baseline"]
    assert "<svg" in run_command(*in_container, "cat", "report.html")
    [volume] = config["Volumes"]
    run_command(*in_container, "test", "-s", f"{volume}/foldwise.db")
    new_kernels = [
        path.name for path, _ in get_modification_times(kernel_directory).items() - built_kernels.items()
    ]
    assert not new_kernels, f"engine.jobs.warm_up did not compile {new_kernels}."
    print(f"Container: user {config['User']} ran a job with {len(built_kernels)} kernels from the build.")


def check_container(buildah):
    with log_duration("the base image"):
        build_base_image(buildah)
    with log_duration("the build"):
        run_command(*buildah, "build", "--pull-never", "--from", BASE_IMAGE, "--tag", IMAGE, CHECKOUT)
    with log_duration("the job"):
        config = json.loads(run_command(*buildah, "inspect", "--type", "image", IMAGE))["Docker"]["config"]
        environment = dict(variable.split("=", 1) for variable in config["Env"])
        run_command(*buildah, "from", "--pull-never", "--name", CONTAINER, IMAGE)
        kernel_directory = Path(run_command(*buildah, "mount", CONTAINER) + environment["NUMBA_CACHE_DIR"])
        copy_kernels_to_checkout(kernel_directory)
        check_service(buildah, config, kernel_directory)


def main():
    os.umask(0o022)
    # Chroot isolation needs no container runtime. The OCI format has no HEALTHCHECK.
    os.environ.update(BUILDAH_ISOLATION="chroot", BUILDAH_FORMAT="docker")
    with tempfile.TemporaryDirectory(prefix="foldwise-image-") as storage:
        buildah = ["buildah", "--root", f"{storage}/root", "--runroot", f"{storage}/run"]
        try:
            check_container(buildah)
        finally:
            run_command(*buildah, "rm", "--all")


if __name__ == "__main__":
    main()
