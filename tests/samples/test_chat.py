from tests.samples.programs import SAMPLES


def lines(window):
    return [line for text in window.texts for line in text.splitlines() if ": " in line]


def test_windows_chat_through_a_crash_of_the_server_and_a_latecomer_reads_it_all(server, open_window):
    ada, bob = open_window(SAMPLES / "chat.py", "Ada"), open_window(SAMPLES / "chat.py", "Bob")
    for window in ada, bob:
        window.sees("Here now\nAda\nBob")
    ada.say("hello <b>Bob</b>")
    bob.sees("Ada: hello <b>Bob</b>")
    bob.say("hello Ada")
    ada.sees("Bob: hello Ada")

    server.kill()
    ada.sees("reconnecting")
    ada.say("said while it was down")
    ada.say("and this")
    ada.wait_until(lambda: "and this" not in ada.texts)
    server.start()
    bob.sees("and this")
    bob.say("got both")

    cy = open_window(SAMPLES / "chat.py", "Zoë")
    for window in ada, bob, cy:
        window.sees("Bob: got both")
        assert lines(window) == [
            "Ada: hello <b>Bob</b>",
            "Bob: hello Ada",
            "Ada: said while it was down",
            "Ada: and this",
            "Bob: got both",
        ]
    ada.sees("Here now\nAda\nBob\nZoë")

    bob.press("Escape")
    bob.program.finish()
    ada.sees("Here now\nAda\nZoë")
