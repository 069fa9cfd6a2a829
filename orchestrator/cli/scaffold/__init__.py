"""The files that `init` and `new` write and that `delete` removes, with their templates. No user code is run."""
