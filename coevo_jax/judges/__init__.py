"""The makers' PyTorch models, each in a child process: an image and questions in, answers out."""
