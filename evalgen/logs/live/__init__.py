"""Live traffic as the watch needs it, without the warehouse and its lock."""
