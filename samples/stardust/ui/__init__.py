"""Drawing and widgets. Nothing here knows about the network."""
