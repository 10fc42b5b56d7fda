"""The store on LMDB. No other package imports `lmdb`."""
