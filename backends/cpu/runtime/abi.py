"""Where CPython's and NumPy's ABIs keep what native code reads, in bytes from an object's start.

Reading a field natively costs a nanosecond. Asking Python for it costs up to a microsecond.
"""

import sys

POINTER_BYTES = 8
_HEAD = object.__basicsize__

TYPE = _HEAD - POINTER_BYTES
LENGTH = _HEAD
"""Of a tuple or a list."""
ITEMS = _HEAD + POINTER_BYTES
"""The address of a list's items."""
TUPLE_ITEMS = tuple.__basicsize__

ARRAY_DATA = _HEAD
ARRAY_RANK = _HEAD + 8
ARRAY_SIZES = _HEAD + 16
ARRAY_DTYPE = _HEAD + 40
ARRAY_FLAGS = _HEAD + 48
CONTIGUOUS = 0x1

DTYPE_SCALAR_TYPE = _HEAD
DTYPE_BYTE_ORDER = _HEAD + 10
FOREIGN_BYTE_ORDER = ord(">" if sys.byteorder == "little" else "<")
