"""The providers' own APIs on loopback, so that an agent which has never heard of chidorid is durable too."""
