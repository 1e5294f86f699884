"""What tests and benchmarks both set up: projects, servers and simulated evidence."""
