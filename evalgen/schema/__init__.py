"""Columns and records that every layer shares. They have no behaviour beyond validation."""
