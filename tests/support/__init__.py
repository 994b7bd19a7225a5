"""What tests share, and benchmarks borrow: datasets, processes, servers, networks and fakes."""
