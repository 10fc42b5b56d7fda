"""A store in PostgreSQL, which several daemons share. It needs the extra `chidorid[postgres]`."""
