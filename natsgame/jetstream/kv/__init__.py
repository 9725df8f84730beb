"""Key-value buckets, in the layout that every NATS client shares (NATS ADR-8)."""
