"""Turns what the store returns into the views that the client gives out, and parses the query language.

It reads through `runtime.store`, changes nothing, and knows neither the engine nor its handles.
"""
