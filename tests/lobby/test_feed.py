"""A channel's lines, however the notices and pages that carry them arrive."""

from hypothesis import given, settings
from hypothesis import strategies as st

from natsgame.lobby.client.feed import ChatFeed, to_chat_line
from natsgame.lobby.protocol import NumberedLine, Page

# Other channels take the sequences between these.
LINES = [NumberedLine("global", 3 * n + 3, 3 * n, 0.0, "ada", "Ada", str(n)) for n in range(12)]
NOTICES = st.sampled_from(LINES)
PAGE_LENGTHS = st.integers(0, 4)


def feed_without_history():
    heard = []
    feed = ChatFeed(100, to_chat_line, lambda line: heard.append(line.text))
    feed.catch_up(Page([], more=False))
    return feed, heard


@settings(deadline=None)
@given(st.permutations(LINES + LINES[::3]))
def test_notices_in_any_order_are_heard_once_and_in_order(notices):
    feed, heard = feed_without_history()
    for line in notices:
        feed.receive(line)
    assert heard == [line.text for line in LINES]


@settings(deadline=None)
@given(st.lists(NOTICES | PAGE_LENGTHS, max_size=30))
def test_a_line_is_heard_as_soon_as_all_before_it_have_come(arrivals):
    feed, heard = feed_without_history()
    have_come = set()
    for arrival in arrivals:
        if isinstance(arrival, int):
            lines = LINES[len(heard) :][:arrival]
            feed.catch_up(Page(lines, more=True))
            have_come.update(lines)
        else:
            feed.receive(arrival)
            have_come.add(arrival)
        unbroken = next((n for n, line in enumerate(LINES) if line not in have_come), len(LINES))
        assert heard == [line.text for line in LINES[:unbroken]]
