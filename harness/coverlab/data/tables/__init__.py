"""Users' tables.

`files` and `delimited` find a file's rows and columns. `cells` and `notation` judge what a column holds, and only when
an analysis asks `Table` for it.
"""

from coverlab.data.tables.table import Table

__all__ = ["Table"]
