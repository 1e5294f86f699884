"""Dagster assets and checks. Each loads, calls the library and records its figures."""
