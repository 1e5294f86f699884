"""A season: simulated users, the real service and the real nights, and things that go wrong."""
