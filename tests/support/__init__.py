"""What tests and benchmarks share: a cluster, certificates and a virtual display."""
