"""Turns commands into transactions: the committer groups them, and the transactor decides and saves each group.

It may use the coordinator and the store. It runs no user code, and hands each commit to the listener that it is given.
"""
