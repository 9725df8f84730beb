"""One module for each screen, in the order that a player meets them: title, browser, room, arena, result."""
