"""JetStream: streams, acknowledged publishing, consumers and key-value buckets."""
