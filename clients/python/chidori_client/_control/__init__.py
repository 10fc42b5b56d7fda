"""What a `Client` does with runs that execute elsewhere: building its requests, and reading the answers."""
