"""The throughput benchmark: our compiled search and a PyTorch peer on one sample."""
