"""NATS and JetStream for Python games."""
