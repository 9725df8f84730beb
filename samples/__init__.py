"""Programs that show natsgame at work. README.md says what each one shows."""
