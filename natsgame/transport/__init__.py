"""The I/O thread, reconnecting and the wire. Nothing else imports asyncio or nats-py."""
