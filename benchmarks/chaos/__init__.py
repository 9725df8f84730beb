"""A seeded chaos run: players write and read while things break, and a checker compares the accounts."""
