"""The BentoML service, and how a bento is staged."""
