"""Pages from plain arrays and records. Each is one HTML file that needs no network."""

from .exhibits import Confusion, Exhibit, Gallery, Histogram, Rows, Scatter

__all__ = ["Confusion", "Exhibit", "Gallery", "Histogram", "Rows", "Scatter"]
