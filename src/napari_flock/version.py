"""The release. It stands alone, so that no module has to import the package's root."""

__version__ = "0.1.0"
