"""Every way to log in, and every way for that to fail."""

import logging
import threading
import time
import traceback

import pytest

from natsgame import ConnectionState, Credentials, ErrorCode
from tests.core.helpers import Events, assert_round_trip, connected, failure, listen
from tests.transport.operator_mode import Key, Operator, creds_text

PASSWORD = 'authorization { user: ann, password: "s3cret:@/ü" }'
TOKEN = 'authorization { token: "s3cret" }'


def written(path, text, **options):
    path.write_text(text, **options)
    return path


@pytest.mark.parametrize(
    ("config", "credentials", "in_url"),
    [
        (PASSWORD, Credentials(user="ann", password="s3cret:@/ü"), ""),
        (PASSWORD, None, "ann:s3cret%3A%40%2F%C3%BC@"),
        (PASSWORD, Credentials(user="ann", password="s3cret:@/ü"), "bob:stale@"),
        (TOKEN, Credentials(token="s3cret"), ""),
        (TOKEN, lambda: Credentials(token="s3cret"), ""),
        (TOKEN, None, "s3cret@"),
        ("", Credentials(token="s3cret"), ""),
    ],
    ids=[
        "password",
        "password in URL",
        "settings over URL",
        "token",
        "function",
        "token in URL",
        "not needed",
    ],
)
def test_a_shared_secret_logs_in_and_is_never_shown(
    serve, make_subsystem, caplog, config, credentials, in_url
):
    caplog.set_level(logging.DEBUG)
    nats = make_subsystem(servers=f"{in_url}127.0.0.1:{serve(config).port}", credentials=credentials)
    assert_round_trip(connected(nats))
    nats.close()
    assert "s3cret" not in f"{caplog.text} {nats.settings} {nats.server_info} {nats}"


def test_an_nkey_logs_in(serve, make_subsystem, tmp_path):
    key = Key()
    server = serve(f"authorization {{ users: [{{nkey: {key.public}}}] }}")
    file = written(tmp_path / "user.nk", f"{key.seed}\n")
    for credentials in [Credentials(nkey_seed=key.seed), Credentials(nkey_file=file)]:
        assert_round_trip(connected(make_subsystem(servers=server.url, credentials=credentials)))
    stranger = make_subsystem(servers=server.url, credentials=Credentials(nkey_seed=Key().seed))
    assert failure(stranger, stranger.connect()).code is ErrorCode.AUTHENTICATION_FAILED


def test_a_jwt_logs_in(serve, make_subsystem, tmp_path):
    operator = Operator()
    server, (jwt, seed) = serve(operator.config), operator.user()
    text = creds_text(jwt, seed)
    for credentials in [
        Credentials(jwt=jwt, nkey_seed=seed),
        Credentials(jwt=jwt, nkey_file=written(tmp_path / "user.nk", seed)),
        Credentials(jwt=operator.user(bearer_token=True)[0]),
        Credentials(creds_file=written(tmp_path / "user.creds", text)),
        Credentials(
            creds_file=written(tmp_path / "notepad.creds", text, encoding="utf-8-sig", newline="\r\n")
        ),
    ]:
        assert_round_trip(connected(make_subsystem(servers=server.url, credentials=credentials)))
    for wrong_jwt, its_seed in [(jwt, Key().seed), (jwt, None), Operator().user(), operator.user(expires=1)]:
        nats = make_subsystem(servers=server.url, credentials=Credentials(jwt=wrong_jwt, nkey_seed=its_seed))
        assert failure(nats, nats.connect()).code is ErrorCode.AUTHENTICATION_FAILED


@pytest.mark.parametrize(
    ("config", "credentials", "in_url"),
    [
        (PASSWORD, Credentials(user="ann", password="hunter2"), ""),
        (PASSWORD, None, "ann:hunter2@"),
        (TOKEN, Credentials(token="hunter2"), ""),
        (TOKEN, None, ""),
    ],
    ids=["password", "password in URL", "token", "none"],
)
def test_a_wrong_login_fails_at_once_and_for_good(serve, make_subsystem, caplog, config, credentials, in_url):
    caplog.set_level(logging.DEBUG)
    server = serve(config)
    nats = make_subsystem(servers=f"{in_url}127.0.0.1:{server.port}", credentials=credentials)
    waiting = nats.request("a", lambda _: None, timeout=600)
    error = failure(nats, nats.connect(timeout=600))
    assert (error.code, error.details["cause"]) == (ErrorCode.AUTHENTICATION_FAILED, "login")
    assert nats.state is ConnectionState.DISCONNECTED
    assert "refused the login" in failure(nats, waiting).message
    nats.wait(nats.sleep(0.15))  # Time for two more attempts, if there were any.
    assert server.log().lower().count("authentication error") == 1
    assert "hunter2" not in f"{caplog.text} {error!r} {error.details} {traceback.format_exception(error)}"


def test_a_second_try_with_the_right_login_sends_what_was_held(serve, make_subsystem, pump):
    nats = make_subsystem(servers=serve(TOKEN).url)
    received = listen(nats, "a")
    nats.publish("a")
    failure(nats, nats.connect())
    nats.connect(credentials=Credentials(token="s3cret"))
    pump(lambda: received)


def test_a_login_that_has_worked_is_reported_once_and_tried_again(serve, make_subsystem, pump):
    server = serve(TOKEN)
    nats = connected(make_subsystem(servers=server.url, credentials=Credentials(token="s3cret")))
    events = Events(nats)
    server.config = 'authorization { token: "other" }'
    server.restart()
    pump(lambda: server.log().lower().count("authentication error") >= 2, 15)
    nats.tick(budget=5)  # The refusals may have come since the last tick.
    assert (events.codes, nats.state) == ([ErrorCode.AUTHENTICATION_FAILED], ConnectionState.RECONNECTING)
    server.config = TOKEN
    server.restart()
    pump(lambda: nats.is_connected, 15)


def test_a_credentials_function_renews_a_login_that_expires(serve, make_subsystem, pump):
    operator, threads = Operator(), []

    def fetch():
        threads.append(threading.current_thread())
        jwt, seed = operator.user(expires=int(time.time()) + (2 if not events.connects else 600))
        return Credentials(jwt=jwt, nkey_seed=seed)

    nats = make_subsystem(servers=serve(operator.config).url, credentials=fetch)
    events, received = Events(nats), listen(nats, "a")
    nats.connect()
    pump(lambda: events.connects == 2, 15)
    assert ErrorCode.AUTHENTICATION_FAILED in events.codes
    assert "Expired" in events.reasons[0]
    assert threading.current_thread() not in threads
    nats.publish("a")
    pump(lambda: received)


def test_a_creds_file_is_read_again_for_each_attempt(serve, make_subsystem, pump, tmp_path):
    first, second, file = Operator(), Operator(), tmp_path / "user.creds"
    server = serve(first.config)
    file.write_text(creds_text(*first.user()))
    nats = connected(make_subsystem(servers=server.url, credentials=Credentials(creds_file=file)))
    file.write_text(creds_text(*second.user()))
    server.config = second.config
    server.restart()
    pump(lambda: nats.stats.reconnects, 15)


def test_a_credentials_function_that_fails_is_reported_and_asked_again(serve, make_subsystem, caplog):
    tokens = iter([None, "hunter2", "s3cret"])

    def fetch():
        if (token := next(tokens)) is None:
            raise OSError("hunter2")
        return Credentials(token=token)

    nats = make_subsystem(servers=serve(TOKEN).url, credentials=fetch)
    events = Events(nats)
    connected(nats)
    assert events.codes == [ErrorCode.AUTHENTICATION_FAILED] * 2
    assert isinstance(events.errors[0].__cause__, OSError)
    assert "hunter2" not in caplog.text


def test_a_credentials_function_that_hangs_is_named_and_does_not_hold_up_close(
    serve, make_subsystem, pump, caplog
):
    release = threading.Event()
    nats = make_subsystem(servers=serve().url, credentials=lambda: release.wait(60), connect_timeout=0.05)
    nats.connect()
    pump(lambda: "credentials function took longer" in caplog.text)
    nats.close()
    release.set()


def test_a_login_that_cannot_be_used_fails_at_once_and_says_why(serve, make_subsystem, tmp_path):
    server, seed = serve(), Key().seed
    mistyped = seed[:20] + ("A" if seed[20] != "A" else "B") + seed[21:]
    for credentials, named in [
        (Credentials(creds_file=tmp_path / "missing.creds"), "missing.creds"),
        (Credentials(creds_file=written(tmp_path / "no-jwt.creds", seed)), "no-jwt.creds holds no user JWT"),
        (Credentials(creds_file=written(tmp_path / "no-seed.creds", "eyJa.b.c")), "no-seed.creds"),
        (Credentials(nkey_file=written(tmp_path / "empty.nk", "")), "empty.nk"),
        (Credentials(nkey_file=tmp_path), tmp_path.name),
        (Credentials(nkey_seed=seed[:-1]), "nkey_seed"),
        (Credentials(nkey_seed=mistyped), "nkey_seed"),
        (Credentials(nkey_file=written(tmp_path / "mistyped.nk", mistyped)), "mistyped.nk"),
        (lambda: "token", "returned str"),
    ]:
        nats = make_subsystem(servers=server.url, credentials=credentials)
        error = failure(nats, nats.connect(timeout=600))
        assert named in error.message
        assert error.details["cause"] == "file"
        assert seed[:20] not in error.message
