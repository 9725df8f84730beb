"""The rules of a match: fly, collect stars, score. No network, no window and no clock in here."""

import math
import random
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

WIDTH, HEIGHT = 1072, 500
SEATS = 6
MATCH_SECONDS = 30.0
COUNTDOWN_SECONDS = 3.0
SHIP_RADIUS = 17
TOP_SPEED = 340.0
REACH = 28
STARS = 9
BIG_STAR_POINTS = 3

Point = tuple[float, float]

# Peers can send anything. `unpack(Type)` checks these ranges, which also keep out NaN and infinity.
X = Annotated[float, Meta(ge=0, le=WIDTH)]
Y = Annotated[float, Meta(ge=0, le=HEIGHT)]
Speed = Annotated[float, Meta(ge=-2 * TOP_SPEED, le=2 * TOP_SPEED)]
Seconds = Annotated[float, Meta(ge=0, le=3600)]
Points = Annotated[int, Meta(ge=0, le=9999)]
MatchId = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]


@dataclass
class Ship:
    """Where a ship is, and its velocity in units a second."""

    x: X
    y: Y
    vx: Speed = 0.0
    vy: Speed = 0.0

    @classmethod
    def at_start(cls, seat: int) -> "Ship":
        """The ship of the player in `seat`, on a ring around the middle."""
        angle = math.pi + math.tau * seat / SEATS
        return cls(WIDTH / 2 + 320 * math.cos(angle), HEIGHT / 2 + 170 * math.sin(angle))

    @property
    def position(self) -> Point:
        """`(x, y)`."""
        return self.x, self.y

    def fly(self, thrust: Point, dt: float) -> None:
        """Ease toward `thrust`, a direction whose length, up to 1, is the share of top speed."""
        speed = TOP_SPEED / max(1.0, math.hypot(*thrust))
        grip = 1 - math.exp(-7 * dt)
        self.vx += (thrust[0] * speed - self.vx) * grip
        self.vy += (thrust[1] * speed - self.vy) * grip
        self.x, self.y = self.ahead(dt)

    def ahead(self, seconds: float) -> Point:
        """Where the ship will be if it holds its course. Walls stop it."""
        return (
            min(max(self.x + self.vx * seconds, SHIP_RADIUS), WIDTH - SHIP_RADIUS),
            min(max(self.y + self.vy * seconds, SHIP_RADIUS), HEIGHT - SHIP_RADIUS),
        )

    def thrust_toward(self, target: Point) -> Point:
        """The thrust that flies to `target` and slows down on arrival."""
        return (target[0] - self.x) / 70, (target[1] - self.y) / 70


class RemoteShip:
    """Another player's ship, which moves every frame although reports are few and come unevenly."""

    # Past this the player has probably gone quiet, and guessing on would fly the ship into a wall.
    LONGEST_GUESS = 0.25

    def __init__(self, ship: Ship) -> None:
        self.reported = ship
        self.shown = Ship(*ship.position)
        self._age = 0.0

    def report(self, ship: Ship) -> None:
        """Take the owner's newest word on where the ship is."""
        self.reported, self._age = ship, 0.0

    def glide(self, dt: float) -> None:
        """Move `shown` toward where the ship should be by now."""
        self._age += dt
        x, y = self.reported.ahead(min(self._age, self.LONGEST_GUESS))
        pull = 1 - math.exp(-14 * dt)
        shown = self.shown
        shown.x += (x - shown.x) * pull
        shown.y += (y - shown.y) * pull
        vx, vy = (self.reported.vx, self.reported.vy) if self._age < self.LONGEST_GUESS else (0, 0)
        shown.vx += (vx - shown.vx) * pull
        shown.vy += (vy - shown.vy) * pull


@dataclass(frozen=True)
class Star:
    """Something to collect."""

    x: X
    y: Y
    points: Points

    @classmethod
    def somewhere(cls) -> "Star":
        """A new star. One in six is big."""
        points = BIG_STAR_POINTS if random.random() < 1 / 6 else 1
        return cls(float(random.randint(40, WIDTH - 40)), float(random.randint(40, HEIGHT - 40)), points)


@dataclass
class Pilot:
    """One player's part in a match."""

    name: Annotated[str, Meta(max_length=200)]
    seat: Annotated[int, Meta(ge=0, lt=SEATS)]
    points: Points = 0


@dataclass
class World:
    """All that the host decides. It is sent whole, so any one copy is enough to take over as host."""

    id: MatchId
    pilots: Annotated[dict[str, Pilot], Meta(max_length=SEATS)]
    seconds_left: Seconds
    countdown: Seconds = COUNTDOWN_SECONDS
    stars: Annotated[list[Star], Meta(max_length=STARS)] = field(default_factory=list)

    @classmethod
    def new(cls, names: Mapping[str, str], seconds: float) -> "World":
        """A match of `seconds` between these players: their names, by id, in the order of their seats."""
        seats = zip(range(SEATS), names.items(), strict=False)
        pilots = {player_id: Pilot(name, seat) for seat, (player_id, name) in seats}
        return cls(uuid.uuid4().hex, pilots, seconds, stars=[Star.somewhere() for _ in range(STARS)])

    @property
    def is_running(self) -> bool:
        """The countdown is over, and the match is not."""
        return self.countdown == 0 and self.seconds_left > 0

    def pass_time(self, dt: float) -> None:
        """Run the countdown, and after it the match's clock."""
        if self.countdown > 0:
            self.countdown = max(0.0, self.countdown - dt)
        else:
            self.seconds_left = max(0.0, self.seconds_left - dt)

    def collect(self, player_id: str, start: Point, end: Point) -> None:
        """Score and replace each star along a flight. Testing only its end would miss some on a slow link."""
        if not self.is_running or player_id not in self.pilots:
            return
        for index, star in enumerate(self.stars):
            if distance_to_path((star.x, star.y), start, end) <= REACH:
                self.pilots[player_id].points += star.points
                self.stars[index] = Star.somewhere()

    def ranking(self) -> list[tuple[int, str, Pilot]]:
        """`(place, player id, pilot)`, best first. Equal scores share a place."""
        scores = [pilot.points for pilot in self.pilots.values()]
        return [
            (1 + sum(score > pilot.points for score in scores), player_id, pilot)
            for player_id, pilot in sorted(self.pilots.items(), key=lambda item: -item[1].points)
        ]

    def winners(self) -> list[str]:
        """The ids of those with the best score. Nobody wins with no points."""
        return [player_id for place, player_id, pilot in self.ranking() if place == 1 and pilot.points]


def distance_to_path(point: Point, start: Point, end: Point) -> float:
    """How near the straight path from `start` to `end` comes to `point`."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    along = ((point[0] - start[0]) * dx + (point[1] - start[1]) * dy) / (dx * dx + dy * dy or 1)
    along = min(max(along, 0), 1)
    return math.dist(point, (start[0] + dx * along, start[1] + dy * along))
