import pytest

from natsgame import InvalidParameterError, Settings
from natsgame.lobby import LobbySettings


def read(**lobby):
    return LobbySettings.read(Settings(lobby=lobby))


def test_values_are_read_as_people_type_them():
    lobby = read(
        away_after="500ms",
        seat_kept=10,
        property_size="2 KB",
        player_subjects="save.{player}",
        max_capacity=2,
    )
    assert (lobby.away_after, lobby.seat_kept, lobby.property_size) == (0.5, 10, 2048)
    assert (lobby.player_subjects, lobby.default_capacity) == (("save.{player}",), 2)


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ({"max_player": 5}, "Did you mean max_players?"),
        ({"max_players": "many"}, "max_players: 'many' is not a whole number"),
        ({"max_rooms": True}, "not a whole number"),
        ({"lines_per_second": 0}, "above 0"),
        ({"away_after": "soon"}, "away_after"),
        ({"away_after": "1m"}, "seat_kept cannot be shorter"),
        ({"default_capacity": 20}, "more than max_capacity"),
        ({"line_length": 10**6}, "at most 4,000"),
        ({"max_capacity": 64, "property_size": "32KB"}, "one message"),
        ({"player_subjects": ["a.{player}.*", "a.*.{player}"]}, "same subject"),
        ({"player_subjects": ["a.{player}.>", "a.b.{player}.c"]}, "same subject"),
    ],
)
def test_a_mistake_is_named(table, advice):
    with pytest.raises(InvalidParameterError) as caught:
        read(**table)
    assert "[lobby]" in caught.value.message
    assert advice in caught.value.message


@pytest.mark.parametrize(
    "pattern",
    [
        "save",
        "save.*",
        ">",
        "*.{player}",
        "{player}.x",
        "$JS.API.{player}",
        "lobby.to.{player}",
        "_INBOX.{player}",
        "save.x{player}",
        "a.{player}.{player}",
        "a.>.{player}",
        5,
    ],
)
def test_a_player_subject_cannot_give_away_more_than_the_players_own(pattern):
    with pytest.raises(InvalidParameterError, match="player_subjects"):
        read(player_subjects=[pattern])
