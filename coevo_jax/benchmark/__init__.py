"""The throughput benchmark: our compiled search and a PyTorch baseline on one sample."""
