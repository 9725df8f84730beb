"""Stardust, a small multiplayer game on `natsgame.lobby`.

`rules` is the game with no I/O, and `match` plays it over a room. `app` and `screens` are the window, and
`bots` are players without one. `backend` keeps the leaderboard, which players reach through `leaderboard`.
"""
