"""NumPy functions to Graphs, by tracing."""

from saturant.frontends.numpy.arguments import is_traced, signature_key
from saturant.frontends.numpy.control_flow import cond, while_loop
from saturant.frontends.numpy.convention import Traced
from saturant.frontends.numpy.jagged import Jagged
from saturant.frontends.numpy.spec import Spec
from saturant.frontends.numpy.tracing import Recording, record, snapshot, trace
from saturant.frontends.numpy.values import activity

__all__ = [
    "Jagged",
    "Recording",
    "Spec",
    "Traced",
    "activity",
    "cond",
    "is_traced",
    "record",
    "signature_key",
    "snapshot",
    "trace",
    "while_loop",
]
