"""Fitting encoders, evaluators and generators to logged lists."""
