"""Tells the threads that wait for a run, in any process, that it has changed.

It may read the store and use Redis. Any event may be lost, so every waiter also looks in SQL now and then.
"""
