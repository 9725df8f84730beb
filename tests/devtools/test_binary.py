"""Finding and fetching. The programs here only tell a version, and every source is set up by the test."""

import hashlib
import io
import os
import platform
import re
import shutil
import subprocess
import tarfile
import threading
import zipfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context

import pytest

from natsgame.devtools import binary, fetch, find_server, server_version
from natsgame.errors import ErrorCode, NatsError
from tests.devtools.helpers import posix_only

pytestmark = posix_only

TAG = f"v{binary.dotted(fetch.RELEASE)}"


def program(version):
    return f"#!/bin/sh\necho 'nats-server: v{version}'\n".encode()


def put(path, content, mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
    return path


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """No server, no apt, and a release host on loopback that has nothing yet."""
    monkeypatch.delenv("NATS_SERVER_BIN")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(binary, "_SYSTEM_DIRECTORIES", (str(tmp_path / "sbin"),))
    for module in (binary, fetch):
        monkeypatch.setattr(module, "cache_directory", lambda: tmp_path / "cache")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path / "site")) as site:
        monkeypatch.setattr(fetch, "RELEASES_URL", f"http://127.0.0.1:{site.server_port}")
        threading.Thread(target=site.serve_forever, args=[0.005]).start()
        yield
        site.shutdown()


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Publish an archive laid out like the official ones, and have the machine be of its kind."""

    def publish(system="Linux", machine="x86_64", suffix="linux-amd64.tar.gz"):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        archive = put(tmp_path / "site" / "download" / TAG / f"nats-server-{TAG}-{suffix}", b"")
        folder, content = f"nats-server-{TAG}-{suffix.split('.')[0]}", program(TAG[1:])
        if suffix.endswith(".zip"):
            with zipfile.ZipFile(archive, "w") as zipped:
                zipped.writestr(f"{folder}/nats-server.exe", content)
        else:
            member = tarfile.TarInfo(f"{folder}/nats-server")
            member.size = len(content)
            with tarfile.open(archive, "w:gz") as tar:
                tar.addfile(member, io.BytesIO(content))
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        archive.with_name("SHA256SUMS").write_text(f"{'0' * 64}  other.deb\n{digest}  {archive.name}\n")
        return archive

    return publish


@pytest.fixture
def apt_offers_2_9(tmp_path, monkeypatch):
    """The real apt, with one source in a local folder, on a machine where it was never updated."""
    with monkeypatch.context() as patch:
        patch.setenv("PATH", os.defpath)
        if not shutil.which("apt-get"):
            pytest.skip("needs apt")
        control = (
            "Package: nats-server\nVersion: 2.9.10\nArchitecture: all\nMaintainer: test\nDescription: test\n"
        )
        put(tmp_path / "package/DEBIAN/control", control.encode(), 0o644).parent.chmod(0o755)
        put(tmp_path / "package/usr/sbin/nats-server", program("2.9.10"))
        deb = put(tmp_path / "site/apt/nats-server.deb", b"", 0o644)
        subprocess.run(["dpkg-deb", "--build", tmp_path / "package", deb], check=True, capture_output=True)
        for name in ("apt-get", "dpkg", "dpkg-deb", "tar"):
            put(tmp_path / "bin" / name, f'#!/bin/sh\nexec {shutil.which(name)} "$@"\n'.encode())

    digest = hashlib.sha256(deb.read_bytes()).hexdigest()
    index = f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {digest}\n"
    put(deb.with_name("Packages"), index.encode())
    put(tmp_path / "etc/sources.list", f"deb [trusted=yes] {fetch.RELEASES_URL}/apt ./\n".encode())
    put(tmp_path / "state/status", b"")
    (tmp_path / "state/lists").mkdir()
    config = f'Dir::Etc "{tmp_path}/etc"; Dir::State "{tmp_path}/state"; Dir::State::status "status";'
    monkeypatch.setenv("APT_CONFIG", str(put(tmp_path / "apt.conf", config.encode())))


def test_the_variable_wins_then_the_path_then_sbin_then_the_newest_cached(tmp_path, monkeypatch):
    places = ["bin", "sbin", "cache/2.10.0", "cache/2.9.0"]
    found = [put(tmp_path / place / "nats-server", program("2.10.0")) for place in places]
    with monkeypatch.context() as patch:
        patch.setenv("NATS_SERVER_BIN", str(found[-1]))
        assert find_server() == found[-1]
    for expected in found:
        assert find_server() == expected
        expected.unlink()


def test_old_and_broken_servers_are_passed_over(tmp_path):
    old = put(tmp_path / "bin/nats-server", program("2.9.10"))
    put(tmp_path / "sbin/nats-server", b"\0 not a program")
    cached = put(tmp_path / "cache/2.11.0/nats-server", program("2.11.0-RC.1"))
    assert find_server() == old
    assert find_server(min_version=(2, 10)) == cached
    assert server_version(cached) == (2, 11, 0)


@pytest.mark.parametrize(
    ("content", "mode", "problem"),
    [
        (None, 0, "no such file"),
        (program("2.10.0"), 0o644, "cannot be run"),
        (b"\0 not a program", 0o755, "cannot be run"),
        (b"#!/bin/sh\necho hello", 0o755, "does not answer --version"),
        (program("2.9.10"), 0o755, "is nats-server 2.9.10, but this needs 2.10 or later"),
    ],
)
def test_a_bad_chosen_server_is_an_error_and_not_replaced(tmp_path, monkeypatch, content, mode, problem):
    put(tmp_path / "bin/nats-server", program("2.12.0"))
    if content:
        put(tmp_path / "chosen", content, mode)
    monkeypatch.setenv("NATS_SERVER_BIN", str(tmp_path / "chosen"))
    with pytest.raises(NatsError, match=rf"chosen .*{problem}.*NATS_SERVER_BIN"):
        find_server(min_version=(2, 10))


@pytest.mark.parametrize(
    "kind",
    [
        ("Linux", "x86_64", "linux-amd64.tar.gz"),
        ("Linux", "aarch64", "linux-arm64.tar.gz"),
        ("Darwin", "arm64", "darwin-arm64.tar.gz"),
        ("Windows", "AMD64", "windows-amd64.zip"),
    ],
)
def test_the_release_is_fetched_once_with_a_notice(release, kind, capsys):
    archive = release(*kind)
    fetched = find_server()
    assert server_version(fetched) == fetch.RELEASE
    assert "Fetching" in capsys.readouterr().err
    archive.unlink()
    assert find_server() == fetched
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda archive: archive.write_bytes(archive.read_bytes()[:-1]), "does not match its SHA-256"),
        (lambda archive: archive.with_name("SHA256SUMS").write_text("<html>Log in"), "checksum list has no"),
        (lambda archive: archive.with_name("SHA256SUMS").unlink(), "404"),
        (lambda archive: archive.unlink(), "404"),
    ],
)
def test_a_failed_download_keeps_nothing_and_says_what_to_do(release, tmp_path, damage, problem):
    damage(release())
    with pytest.raises(
        NatsError, match=re.compile(f"{problem}.*on the PATH.*NATS_SERVER_BIN", re.S)
    ) as raised:
        find_server()
    assert raised.value.code is ErrorCode.SERVER_ERROR
    assert list((tmp_path / "cache").iterdir()) == []


def test_a_damaged_cache_is_repaired(release):
    release()
    find_server().write_bytes(b"")
    os.utime(binary.cache_directory() / TAG[1:] / "nats-server", (0, 0))
    assert server_version(find_server()) == fetch.RELEASE


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_several_may_fetch_at_once(release):
    release()
    # Not threads: one that starts a program would hold open the file that another is about to run.
    with ProcessPoolExecutor(4, get_context("fork")) as pool:
        (fetched,) = set(pool.map(fetch.fetch_server, [(2, 9)] * 4))
    assert server_version(fetched) == fetch.RELEASE


@pytest.mark.usefixtures("apt_offers_2_9")
def test_apt_comes_first_unless_its_server_is_too_old(release, tmp_path):
    release()
    assert server_version(find_server()) == (2, 9, 10)
    assert server_version(find_server(min_version=(2, 10))) == fetch.RELEASE
    assert list((tmp_path / "state/lists").iterdir()) == []
