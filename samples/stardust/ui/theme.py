"""Colours and fonts."""

Color = tuple[int, int, int]

# The first that is installed: Windows, macOS, Linux.
FONTS = ["Segoe UI", "Helvetica Neue", "DejaVu Sans"]

SPACE = (11, 13, 30)
NEBULA = (70, 52, 170)
AURORA = (24, 110, 150)
PANEL = (23, 26, 52)
WELL = (14, 16, 36)
RAISED = (38, 43, 80)
HOVER = (54, 61, 110)

WHITE = (238, 240, 255)
GREY = (152, 159, 198)
FAINT = (104, 111, 154)
GOLD = (255, 203, 82)
PALE_GOLD = (255, 222, 140)
GREEN = (96, 224, 160)
RED = (255, 122, 122)

SEAT_COLORS = (
    (92, 200, 255),
    (255, 128, 176),
    (134, 232, 122),
    (255, 160, 92),
    (186, 150, 255),
    (96, 232, 216),
)


def seat_color(seat: int) -> Color:
    """The colour of the ship in a seat."""
    return SEAT_COLORS[seat % len(SEAT_COLORS)]
