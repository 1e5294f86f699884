"""Simulated users whose expected clicks are known exactly."""
