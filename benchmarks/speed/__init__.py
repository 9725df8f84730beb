"""CPU per operation, beside other NATS clients in the same run."""
