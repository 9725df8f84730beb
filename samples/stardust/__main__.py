"""`python -m samples.stardust`: the window alone. `natsgame demo` also starts all that it needs."""

from .app import main

main()
