"""The weights of a PyTorch model, and which of them its inputs reach."""
