"""The game's pictures, computed so that it needs no files. All are white, and are tinted when drawn."""

import math
from collections.abc import Callable
from functools import cache

from pyglet.image import ImageData

from ..rules import distance_to_path

Outline = list[tuple[float, float]]

_SHIP = [(0.95, 0.0), (-0.75, 0.7), (-0.38, 0.0), (-0.75, -0.7)]
_TICK = [(-0.85, 0.0), (-0.6, 0.25), (-0.25, -0.1), (0.6, 0.75), (0.85, 0.5), (-0.25, -0.6)]
_STAR = [
    (radius * math.sin(math.tau * corner / 10), radius * math.cos(math.tau * corner / 10))
    for corner, radius in enumerate([0.95, 0.46] * 5)
]


def picture(name: str, pixels: float) -> ImageData:
    """One of "ship", "star", "tick", "dot", "ring" and "glow", to be shown about `pixels` wide."""
    return _picture(name, 64 if name == "glow" else 32 if pixels <= 36 else 64 if pixels <= 80 else 128)


@cache
def _picture(name: str, size: int) -> ImageData:
    def edge(depth: float) -> float:
        return 0.5 + depth * size / 2.5

    opacity: dict[str, Callable[[float, float], float]] = {
        "ship": lambda x, y: edge(_depth(_SHIP, x, y)),
        "star": lambda x, y: edge(_depth(_STAR, x, y)),
        "tick": lambda x, y: edge(_depth(_TICK, x, y)),
        "dot": lambda x, y: (0.95 - math.hypot(x, y)) * 5,
        "ring": lambda x, y: edge(0.03 - abs(math.hypot(x, y) - 0.92)),
        "glow": lambda x, y: max(0, 1 - math.hypot(x, y)) ** 2,
    }
    image = _paint(size, opacity[name])
    image.anchor_x = image.anchor_y = size // 2
    return image


@cache
def rounded_square(radius: int) -> ImageData:
    """A nine-patch whose corners have `radius` pixels. Unlike pyglet's shapes, it has smooth edges."""

    def opacity(x: float, y: float) -> float:
        from_core = math.hypot(max(abs(x) * 1.5 - 0.5, 0), max(abs(y) * 1.5 - 0.5, 0))
        return (1 - from_core) * radius + 0.5

    return _paint(3 * radius, opacity)


def _paint(size: int, opacity: Callable[[float, float], float]) -> ImageData:
    """An image of `opacity(x, y)`, where both run from -1 to 1."""
    steps = [(2 * pixel + 1) / size - 1 for pixel in range(size)]
    pixels = bytearray(b"\xff" * (4 * size * size))
    pixels[3::4] = bytes(round(255 * min(max(opacity(x, y), 0), 1)) for y in steps for x in steps)
    return ImageData(size, size, "RGBA", bytes(pixels))


def _depth(outline: Outline, x: float, y: float) -> float:
    """How far a point is inside the outline; negative outside."""
    nearest, inside = math.inf, False
    for (ax, ay), (bx, by) in zip(outline, [*outline[1:], outline[0]], strict=True):
        nearest = min(nearest, distance_to_path((x, y), (ax, ay), (bx, by)))
        if (ay > y) != (by > y) and x < ax + (y - ay) * (bx - ax) / (by - ay):
            inside = not inside
    return nearest if inside else -nearest
