"""The settings of compress."""

from gateway.core.types import Section, Size, default


class CompressConfig(Section):
    """Compresses responses with gzip or brotli."""

    min_size: Size = default("1KiB")
    """A body that is known to be smaller is sent as it is."""
