"""Maintenance of a store in PostgreSQL. Import these modules only when they are needed, as the driver is an extra."""
