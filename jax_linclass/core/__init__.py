"""The textbook: model, losses, gradients and the training step."""
