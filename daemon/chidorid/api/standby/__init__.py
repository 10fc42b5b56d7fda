"""What a standby serves. It forwards each request to the active daemon, and holds it while there is none.

A redirect would need code in every client, a second origin in a browser, and trust in whatever address it names.
"""
