"""What runs inside the training process. Standard library only, Python 3.9 and later."""
