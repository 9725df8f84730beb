"""Messages, subjects, subscriptions, operations, and their dispatch in `tick`."""
