"""What the tests are built from: boxes that run the real commands, and fake servers on loopback."""
