"""What happens around the training process."""
