"""`engine.aio`: the verbs of the engine and of a run's handle, to be awaited.

No verb is written here. Each line names a blocking verb and says where it runs, and `forms.py` does the rest.
"""
