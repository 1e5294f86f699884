"""What is promoted, what is live, and how that changes."""
