"""NumPy functions to Graphs, by tracing."""

from saturant.frontends.numpy.arguments import is_traced, signature_key
from saturant.frontends.numpy.convention import Traced
from saturant.frontends.numpy.jagged import Jagged
from saturant.frontends.numpy.spec import Spec
from saturant.frontends.numpy.tracing import Recording, activity, record, snapshot, trace

__all__ = [
    "Jagged",
    "Recording",
    "Spec",
    "Traced",
    "activity",
    "is_traced",
    "record",
    "signature_key",
    "snapshot",
    "trace",
]
