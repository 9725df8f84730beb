"""Downloading a nats-server into the user's cache: the distribution's package, or the official release."""

import hashlib
import io
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
import zipfile
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from natsgame.devtools.binary import PROGRAM, Version, cache_directory, check_server, dotted, server_version
from natsgame.errors import ErrorCode, NatsError

RELEASE: Version = (2, 14, 5)
RELEASES_URL = "https://github.com/nats-io/nats-server/releases"

_ARCHITECTURES = {
    "x86_64": "amd64",
    "aarch64": "arm64",
    "x86": "386",
    "i386": "386",
    "i686": "386",
    "armv6l": "arm6",
    "armv7l": "arm7",
    "loongarch64": "loong64",
}
_APT_TIMEOUT = 180
# Everything that apt writes goes into the working folder, so it needs no root and changes nothing.
_APT_CONFIG = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
Acquire::Languages "none";
Acquire::http::Timeout "20";
"""


class Unavailable(Exception):
    """Why a source did not deliver."""


def fetch_server(min_version: Version) -> Path:
    """Download a server of at least `min_version` into the cache, and return its path."""
    cache = cache_directory()
    print(f"No nats-server {dotted(min_version)} or later found. Fetching one into {cache}", file=sys.stderr)
    sources = {"the official release": _from_release}
    if shutil.which("apt-get") and shutil.which("dpkg-deb"):
        sources = {"apt": _from_apt, **sources}

    problems = []
    for name, source in sources.items():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".fetch-", dir=cache) as work:
                binary = check_server(_keep(source(Path(work)), cache), min_version)
        except (Unavailable, NatsError, OSError, HTTPException, subprocess.SubprocessError) as problem:
            problems.append(f"  From {name}: {problem}")
        else:
            print(f"Fetched nats-server {binary.parent.name} from {name}.", file=sys.stderr)
            return binary
    advice = (
        f"Check the internet connection, or get nats-server {dotted(min_version)} or later from "
        f"{RELEASES_URL} and put it on the PATH, or set $NATS_SERVER_BIN to it."
    )
    message = "\n".join(["Could not fetch a nats-server.", *problems, advice])
    raise NatsError(ErrorCode.SERVER_ERROR, message, details={"cause": "binary"})


def _keep(binary: Path, cache: Path) -> Path:
    """Move a working server into the cache in one step, since other processes may be fetching too."""
    binary.chmod(0o755)
    kept = cache / dotted(server_version(binary)) / PROGRAM
    kept.parent.mkdir(exist_ok=True)
    with suppress(PermissionError):  # On Windows, when another process got there first and is running it.
        binary.replace(kept)
    return kept


def unpack_apt_package(name: str, work: Path) -> Path:
    """Unpack one of the distribution's signed packages inside the empty folder `work`, without root."""
    (work / "apt.conf").write_text(_APT_CONFIG, encoding="utf-8")
    apt = ["apt-get", "-qq", "-c", "apt.conf"]
    try:
        _run([*apt, "download", name], work)
    except Unavailable:
        # The machine's package lists are missing or stale, and only root can renew those.
        (work / "lists" / "partial").mkdir(parents=True)
        apt += ["-o", f"Dir::State::Lists={work / 'lists'}"]
        with suppress(Unavailable):  # One unreachable source fails it, though the others were read.
            _run([*apt, "update"], work)
        _run([*apt, "download", name], work)
    for package in work.glob("*.deb"):
        _run(["dpkg-deb", "--extract", package.name, "tree"], work)
    return work / "tree"


def _from_apt(work: Path) -> Path:
    for binary in unpack_apt_package("nats-server", work).glob(f"**/*bin/{PROGRAM}"):
        if not binary.is_symlink():
            return binary
    raise Unavailable("the package holds no server.")


def _run(command: list[str], directory: Path) -> None:
    done = subprocess.run(
        command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, timeout=_APT_TIMEOUT
    )
    if done.returncode:
        raise Unavailable(done.stderr.decode(errors="replace").strip())


def _from_release(work: Path) -> Path:
    system, machine = platform.system().lower(), platform.machine().lower()
    tag = f"v{dotted(RELEASE)}"
    folder = f"nats-server-{tag}-{system}-{_ARCHITECTURES.get(machine, machine)}"
    name = f"{folder}.zip" if system == "windows" else f"{folder}.tar.gz"

    listed = _download(f"{tag}/SHA256SUMS").decode(errors="replace").split()
    digests = dict(zip(listed[1::2], listed[::2], strict=False))
    if name not in digests:
        raise Unavailable(f"its checksum list has no {name}.")
    archive = _download(f"{tag}/{name}")
    if hashlib.sha256(archive).hexdigest() != digests[name]:
        raise Unavailable(f"{name} does not match its SHA-256 checksum, so it was thrown away.")

    binary = work / PROGRAM
    if system == "windows":
        with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
            binary.write_bytes(zipped.read(f"{folder}/nats-server.exe"))
    else:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            member = tar.extractfile(f"{folder}/nats-server")
            assert member is not None
            binary.write_bytes(member.read())
    return binary


def _download(path: str) -> bytes:
    with urllib.request.urlopen(f"{RELEASES_URL}/download/{path}", timeout=30) as response:
        return bytes(response.read())
