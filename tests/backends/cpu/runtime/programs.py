"""Programs over i64 vectors, with hand-written routines, that test the run time alone."""

from functools import cache

import numpy as np

from saturant.backends.cpu import host, jit
from saturant.backends.cpu.executable import CpuExecutable, routine_name
from saturant.backends.cpu.runtime.emitter import C_INT, WORD, Emitter
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.ops import core
from saturant.graph.schedule import Buffer, Launch, PackedConstant, RoutineCall, Schedule
from saturant.graph.sizes.expr import symbol
from saturant.graph.types import TensorType

N = symbol("n")
X, Y = 0, 1
"""The tensors of `vector_graph`."""


def increment(e, args, block, scratch):
    """(x, y; start): y[start + block] = x[start + block] + 1, held in scratch for a while."""
    at = e.add(e.get(args, 3), block)
    e.put(scratch, 0, e.get(e.get(args, 1), at))
    with e.count(0, 20):
        e.peek(scratch, 0)
    e.put(e.get(args, 2), at, e.add(e.peek(scratch, 0), 1))


def report_sizes(e, args, block, scratch):
    """(y; size...): y[block] = size[block]."""
    e.put(e.get(args, 1), block, e.get(args, e.add(block, 2)))


def report_addresses(e, args, block, scratch):
    """(y, tensor...): y[block] = the address of tensor[block]; then the same for scratch."""
    address = e.get(args, e.add(block, 2))
    e.put(e.get(args, 1), block, e.select(e.test(address, "==", 0), scratch, address))


def report_thread(e, args, block, scratch):
    """(y; microseconds): y[block] = the thread that ran it, after a sleep."""
    e.external("usleep", e.builder.trunc(e.get(args, 2), C_INT))
    e.put(e.get(args, 1), block, e.external("pthread_self", result=WORD))


def take(e, args, block, scratch):
    """(table, x, y; extent): y[block] = table[x[block]]."""
    fault, index, extent = e.get(args, 0), e.get(e.get(args, 2), block), e.get(args, 4)
    with e.when(e.builder.icmp_unsigned(">=", index, extent)):
        with e.when(e.occupy(fault, 0, WORD(1))):
            e.put(fault, 1, index)
            e.put(fault, 2, extent)
        e.give()
    e.put(e.get(args, 3), block, e.get(e.get(args, 1), index))


ROUTINES = [increment, report_sizes, report_addresses, report_thread, take]


@cache
def objects():
    target, compiled = host.host_target(), []
    for number, body in enumerate(ROUTINES):
        module = jit.new_module(target, "test")
        e = Emitter(module, routine_name(number), 3, exported=True)
        body(e, *e.arguments)
        e.give()
        compiled.append(jit.compile_module(module, target))
    return compiled


def call(routine, tensors, sizes, blocks, scratch=8, faults=()):
    return RoutineCall(
        0, ROUTINES.index(routine), tuple(tensors), tuple(sizes), blocks, scratch, faults
    )


def vector_graph(length=N, input_shape=(N,)):
    b = Builder()
    b.input("x", TensorType(DType.i64, input_shape))
    return b.finish([("y", b.splat(0, DType.i64, (length,)))])


def program(graph, launches, threads=1, buffers=(), constants=None):
    held = {tensor: array.view(np.uint8) for tensor, array in (constants or {}).items()}
    schedule = Schedule(
        tuple(Launch(tuple(calls)) for calls in launches),
        tuple(buffers),
        tuple(PackedConstant(tensor, data.size) for tensor, data in held.items()),
    )
    return CpuExecutable(graph, schedule, objects(), held.items(), threads)


def chain(length, threads):
    """y = x + length, with a launch for each addition."""
    buffers = [Buffer(2, N * 8, 0, length - 1), Buffer(3, N * 8, 0, length - 1, (0,))]
    tensors = [X, *(2 + step % 2 for step in range(length - 1)), Y]
    launches = [[call(increment, tensors[i : i + 2], [0], N)] for i in range(length)]
    return program(vector_graph(), launches, threads, buffers)


def lookup(table, threads):
    """y = table[x]."""
    b = Builder()
    x, constant = b.input("ids", TensorType(DType.i64, (N,))), b.constant(table)
    b.source = "/embed"
    y = b.add(core.Gather(0), constant, x)
    launches = [[call(take, [constant, x, y], [len(table)], N, faults=(y,))]]
    return program(b.finish([("y", y)]), launches, threads, constants={constant: table})
