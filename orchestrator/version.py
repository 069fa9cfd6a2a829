"""The release. The package's metadata takes its version from here."""

__version__ = "0.2.0"
