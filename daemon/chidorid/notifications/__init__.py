"""`[[notify]]`: telling other services that a run needs a person, or has ended.

A notification is stored in the commit of the event that it reports, and deleted once its receiver has accepted it. So
it is sent at least once, whatever crashes. No run ever waits for a receiver.
"""
