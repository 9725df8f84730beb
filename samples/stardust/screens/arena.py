"""The match."""

import math
from collections import deque
from dataclasses import dataclass

from pyglet.window import key

from .. import rules
from ..match import Match
from ..rules import Pilot, Point, Ship, Star, World
from ..session import Session
from ..ui import theme
from ..ui.canvas import WIDTH, Box, Layer
from ..ui.widgets import Widgets
from .base import InRoomScreen, pulse

ARENA = Box(24, 156, rules.WIDTH, rules.HEIGHT)
BURST_SECONDS = 0.45
TRAIL = 10


@dataclass
class _Burst:
    star: Star
    age: float = 0.0


class ArenaScreen(InRoomScreen):
    """The clock, the scores, the stars and the ships."""

    hints = "Arrows or WASD: fly   ·   Hold the mouse button: fly there   ·   Esc twice: leave"

    def __init__(self, session: Session, widgets: Widgets) -> None:
        super().__init__(session, widgets)
        self._stars: list[Star] = []
        self._bursts: list[_Burst] = []
        self._headings: dict[str, float] = {}
        self._name_tags: list[Box] = []
        self._trails: dict[str, deque[Point]] = {}

    def thrust(self) -> Point:
        """Toward the pointer while the button is down, else by the keys."""
        keys, (x, y) = self.widgets.keys, self.widgets.pointer
        if self.widgets.is_mouse_down and self.session.match:
            return self.session.match.ship.thrust_toward((x - ARENA.x, y - ARENA.y))
        return (
            (keys[key.RIGHT] or keys[key.D]) - (keys[key.LEFT] or keys[key.A]),
            (keys[key.DOWN] or keys[key.S]) - (keys[key.UP] or keys[key.W]),
        )

    def back(self) -> None:
        """Leave, at the second time of asking."""
        question = "Press Esc again to leave the match."
        if self.session.notice == question:
            self.room.leave(self.session.report)
        else:
            self.session.notify(question)

    def show(self, dt: float) -> None:
        """The whole match."""
        super().show(dt)
        self.canvas.panel(ARENA.inset(-2), theme.RAISED, radius=16)
        self.canvas.panel(ARENA, theme.WELL, Layer.INSET, radius=14)
        self.canvas.picture(
            "glow", ARENA.x + 300, ARENA.center_y, 490, theme.NEBULA, Layer.DECOR, opacity=0.5
        )
        self.canvas.picture(
            "glow", ARENA.x + 800, ARENA.center_y, 490, theme.AURORA, Layer.DECOR, opacity=0.4
        )
        self.show_sky(ARENA.inset(8), Layer.DECOR)
        if not (match := self.session.match):
            return
        if world := match.world:
            self._show_clock(world)
            self._show_stars(world, dt)
            present = {player.id for player in self.room.players if not player.away}
            self._name_tags.clear()
            # Ours first, so that its name tag is never the one to give way.
            for player_id, pilot in sorted(world.pilots.items(), key=lambda item: item[0] in match.others):
                self._show_score(pilot, len(world.pilots), player_id in present)
                if player_id in present:
                    self._show_ship(match, player_id, pilot)
        self._show_banner(match)

    def _show_clock(self, world: World) -> None:
        seconds = math.ceil(world.seconds_left)
        color = theme.RED if seconds <= 5 else theme.WHITE
        self.canvas.text(
            f"{seconds // 60}:{seconds % 60:02}", WIDTH / 2, 36, 32, color, bold=True, align="center"
        )

    def _show_score(self, pilot: Pilot, pilots: int, is_present: bool) -> None:
        canvas, step = self.canvas, (ARENA.width + 10) / rules.SEATS
        box = Box(ARENA.center_x + (pilot.seat - pilots / 2) * step + 5, 72, step - 10, 68)
        color = theme.seat_color(pilot.seat) if is_present else theme.FAINT
        canvas.panel(box, theme.PANEL)
        canvas.text(pilot.name, box.x + 14, box.y + 19, 13, color, bold=True, width=box.width - 28)
        canvas.picture("star", box.x + 24, box.y + 46, 20, theme.GOLD)
        canvas.text(str(pilot.points), box.x + 42, box.y + 46, 22, bold=True)
        if not is_present:
            canvas.text("away", box.right - 14, box.y + 47, 12, theme.FAINT, align="right")

    def _show_stars(self, world: World, dt: float) -> None:
        canvas = self.canvas
        for star in world.stars:
            x, y, size = ARENA.x + star.x, ARENA.y + star.y, 42 if star.points > 1 else 25
            color = theme.PALE_GOLD if star.points > 1 else theme.GOLD
            canvas.picture("glow", x, y, size * 2.2, theme.GOLD, Layer.GLOW, opacity=0.45)
            canvas.picture("star", x, y, size, color, rotation=14 * pulse(2.5, star.x))

        # A star that was here last frame and is gone now has been collected.
        self._bursts += [_Burst(star) for star in self._stars if star not in world.stars]
        self._bursts = [burst for burst in self._bursts if burst.age < BURST_SECONDS]
        self._stars = list(world.stars)
        for burst in self._bursts:
            share, x, y = burst.age / BURST_SECONDS, ARENA.x + burst.star.x, ARENA.y + burst.star.y
            burst.age += dt
            for spark in range(7):
                angle, reach = math.tau * spark / 7 + x, 12 + 26 * math.sqrt(share)
                spark_x, spark_y = x + reach * math.cos(angle), y + reach * math.sin(angle)
                canvas.picture("star", spark_x, spark_y, 13 - 8 * share, theme.GOLD, opacity=1 - share**2)

    def _show_ship(self, match: Match, player_id: str, pilot: Pilot) -> None:
        canvas, color = self.canvas, theme.seat_color(pilot.seat)
        is_me = player_id not in match.others
        ship = match.ship if is_me else match.others[player_id].shown
        x, y = ARENA.x + ship.x, ARENA.y + ship.y
        # The exhaust is a puff at each of the ship's last few places.
        trail = self._trails.setdefault(player_id, deque([(x, y)], TRAIL))
        if math.dist(trail[0], (x, y)) > 8 or math.hypot(ship.vx, ship.vy) < 30:
            trail.appendleft((x, y))
        for age, place in enumerate(trail):
            strength = 1 - age / TRAIL
            canvas.picture("glow", *place, 12 + 24 * strength, color, Layer.GLOW, opacity=0.6 * strength)
        canvas.picture("ship", x, y, 2.2 * rules.SHIP_RADIUS, color, rotation=self._heading(player_id, ship))
        if is_me:
            canvas.picture("ring", x, y, 56, color, Layer.GLOW, opacity=0.6)
        self._show_name_tag("You" if is_me else pilot.name, x, y + (38 if ship.y < 50 else -38), color)

    def _show_name_tag(self, name: str, x: float, y: float, color: theme.Color) -> None:
        width = self.canvas.text_width(name, 12, width=110) + 8
        box = Box(min(max(x - width / 2, ARENA.x), ARENA.right - width), y - 8, width, 16)
        if not any(map(box.overlaps, self._name_tags)):
            self._name_tags.append(box)
            self.canvas.text(name, box.center_x, y, 12, color, align="center", width=110)

    def _heading(self, player_id: str, ship: Ship) -> float:
        if math.hypot(ship.vx, ship.vy) > 15:
            self._headings[player_id] = math.degrees(math.atan2(ship.vy, ship.vx))
        inward = math.degrees(math.atan2(rules.HEIGHT / 2 - ship.y, rules.WIDTH / 2 - ship.x))
        return self._headings.get(player_id, inward)

    def _show_banner(self, match: Match) -> None:
        if match.is_paused or not match.world:
            title = "Paused" if match.world else "Get ready"
            detail = "Waiting for the host…" if self.session.nats.is_connected else "Waiting for the server…"
        elif match.world.countdown:
            title, detail = str(math.ceil(match.world.countdown)), "Collect the stars. Big ones are worth 3."
        elif not match.world.seconds_left:
            title, detail = "Time!", "Counting the stars…"
        else:
            return
        x, y = ARENA.center_x, ARENA.center_y
        self.canvas.panel(Box(x - 180, y - 66, 360, 132), theme.RAISED, Layer.BANNER, radius=14)
        self.canvas.text(title, x, y - 18, 48, bold=True, align="center", layer=Layer.BANNER_TEXT)
        self.canvas.text(detail, x, y + 36, 15, theme.GREY, align="center", layer=Layer.BANNER_TEXT)
