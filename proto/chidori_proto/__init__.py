"""The wire protocol of chidorid: `.proto` files, their stubs, and how a client finds a daemon."""
