"""The networks, each defined once in torch."""
