"""Every model, trained and compared on one project's logs."""
