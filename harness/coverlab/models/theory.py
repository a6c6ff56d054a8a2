from coverlab.truth.points import spread_out as spread_out
from coverlab.truth.points import without_overflow as without_overflow
