"""The evidence: offline measures, A/B results and the gate."""
