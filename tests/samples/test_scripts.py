"""The samples that are one short script and have no pyglet window."""

import pytest

from tests.samples.programs import PATIENCE, SAMPLES


def test_a_job_waits_in_the_queue_for_a_dedicated_server_and_a_bad_one_holds_up_nothing(
    server, launch, make_subsystem
):
    script = SAMPLES / "dedicated_server.py"
    order = launch(script, "order", 3)
    order.prints("Queued 3")
    worker = launch(script, "serve")
    assert order.finish().count("#" * 33 + "\n#") == 3

    nats = make_subsystem()
    nats.connect()
    nats.wait(nats.jetstream.publisher.publish("sample.jobs.maze", "not a job"))
    nats.wait(nats.jetstream.publisher.publish("sample.jobs.maze", {"key": "no spaces", "seed": 1}))
    launch(script, "order").finish()
    worker.wait_until(
        lambda: nats.wait(nats.jetstream.streams.info("SAMPLE_JOBS")).state.messages == 0, "an empty queue"
    )


def test_the_pygame_loop_sends_its_pointer_and_draws_ours(server, display, launch, make_subsystem, pump):
    pytest.importorskip("pygame")
    nats, seen = make_subsystem(echo=False), []
    nats.subscribe("sample.pointer.*", lambda message: seen.append(message.unpack()))
    nats.connect()
    game = launch(SAMPLES / "pygame_loop.py")
    pump(lambda: seen, PATIENCE)

    nats.publish_every(0.1, "sample.pointer.test", {"x": 50, "y": 50, "hue": 0})
    window = display.xdotool("search", "--sync", "--onlyvisible", "--pid", game.process.pid)
    game.wait_until(lambda: display.xdotool("getwindowname", window) == "Pointers: 2 here, connected", "ours")
    display.xdotool("mousemove", "--window", window, 120, 80)
    pump(lambda: (seen[-1]["x"], seen[-1]["y"]) == (120, 80), PATIENCE)


@pytest.mark.parametrize("lobby", ["open", pytest.param("public", marks=pytest.mark.slow)], indirect=True)
def test_each_player_finds_their_own_cloud_save(lobby, launch):
    lobby(SAMPLES / "settings.toml")
    script = SAMPLES / "cloud_save.py"
    launch(script, "backend").prints("Keeping saves")
    assert launch(script, "play").finish() == "Saved at level 1.\n"
    assert launch(script, "play").finish() == "Saved at level 2.\n"
    assert launch(script, "play", "--profile", "other").finish() == "Saved at level 1.\n"
