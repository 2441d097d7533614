"""What is made from a runs table."""
