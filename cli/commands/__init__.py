"""A module per command. They hold no logic and import the library only when run."""
