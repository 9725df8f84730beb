"""natsgame inside a pygame loop: every window shows the mouse pointers of all the others.

    pip install pygame-ce
    natsgame server
    python samples/pygame_loop.py       # twice

Any engine works this way. Call `tick()` once a frame, and handlers run inside that call.
"""

import random
import time
import uuid
from dataclasses import dataclass
from typing import Annotated

import pygame
from msgspec import Meta

import natsgame

Pixel = Annotated[int, Meta(ge=-10_000, le=10_000)]


@dataclass
class Pointer:
    """One player's mouse. `unpack(Pointer)` refuses values outside these ranges."""

    x: Pixel
    y: Pixel
    hue: Annotated[int, Meta(ge=0, lt=360)]


def main() -> None:
    """Run until the window is closed."""
    pygame.display.init()
    screen = pygame.display.set_mode((640, 400))
    clock = pygame.time.Clock()
    my_subject, my_hue = f"sample.pointer.{uuid.uuid4().hex}", random.randrange(360)
    pointers: dict[str, tuple[Pointer, float]] = {}

    def on_pointer(message: natsgame.Message) -> None:
        pointers[message.subject] = message.unpack(Pointer), time.monotonic()

    with natsgame.get_subsystem() as nats:
        nats.connect()
        # Only the newest position of each player matters, so older ones that are waiting are skipped.
        nats.subscribe("sample.pointer.*", on_pointer, latest_only=True)

        while not any(event.type == pygame.QUIT for event in pygame.event.get()):
            # hold=False: while offline, drop positions. They would be stale on arrival.
            nats.publish(my_subject, Pointer(*pygame.mouse.get_pos(), my_hue), hold=False)
            nats.tick()

            screen.fill((13, 15, 33))
            for subject, (pointer, heard_at) in list(pointers.items()):
                color = pygame.Color(0)
                color.hsva = (pointer.hue, 70, 100, 100)
                pygame.draw.circle(screen, color, (pointer.x, pointer.y), 14)
                if time.monotonic() - heard_at > 2:
                    del pointers[subject]
            pygame.display.set_caption(f"Pointers: {len(pointers)} here, {nats.state.name.lower()}")
            pygame.display.flip()
            clock.tick(60)
    pygame.quit()


if __name__ == "__main__":
    main()
