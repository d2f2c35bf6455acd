"""The records that Python and native code share. Each field is an i64 word, named by its index.

A caller's frame is one array of words. It starts with a `Header`, and a field that refers to
another part of the frame holds that part's index.
"""

from enum import IntEnum

WORD_BYTES = 8
LINE_WORDS = 16
"""Words this far apart share no cache line, even where lines are fetched in pairs."""
MAX_THREADS = 512
"""A call uses no more threads than this, however many it is allowed."""


class Status(IntEnum):
    """How a native call ended. If it failed, `Header.step` is the step at which it did."""

    done = 0
    fault = 1
    """A kernel met a bad index or length."""
    short = 2
    """A memory is smaller than it needs to be. The step can be taken again."""
    refused = 3
    """An input is not an array that kernels can read, a condition fails, or a size overflows."""
    interrupted = 4
    """A signal's handler raised."""
    full = 5
    """A cache has too few spare positions for what the call appends."""
    paused = 6
    """It came to the table's first pause. Each later one has the next number."""


class Header(IntEnum):
    """The start of a frame. Fields that threads contend for have cache lines of their own."""

    steps = 0
    steps_end = 1
    inputs = 2
    inputs_end = 3
    array_type = 4
    """The address of `numpy.ndarray`."""
    scratch = 5
    """The address of the first seat's scratch."""
    scratch_stride = 6
    threads = 7
    """The most threads that may run this call, the caller included."""
    reach = 8
    """How many of the process's workers it may choose among."""
    team = 9
    """The index of `threads` words: the place of the caller's `HomeShares`, then each worker's."""
    timed = 10
    trace = 11
    """The address of room for `trace_capacity` events, or 0."""
    trace_capacity = 12
    main_thread = 13
    interrupted = 14
    address = 15
    """That of the frame itself."""
    first_call = LINE_WORDS
    calls_end = LINE_WORDS + 1
    width = LINE_WORDS + 2
    """The length of each share of the current launch."""
    seats = LINE_WORDS + 3
    """How many of the team take part in it."""
    is_traced = LINE_WORDS + 4
    """Whether its blocks are noted."""
    unfinished = 2 * LINE_WORDS
    """Its shares that have not been reported done."""
    events = 2 * LINE_WORDS + 1
    own_range = 3 * LINE_WORDS
    step = 4 * LINE_WORDS
    hired = 4 * LINE_WORDS + 1
    """How many entries of the team are valid."""
    arrays = 4 * LINE_WORDS + 2
    """The address of the call's list of arrays."""
    unwatched = 4 * LINE_WORDS + 3
    """The estimated time of the caller's blocks since it last read the clock."""
    watched_at = 4 * LINE_WORDS + 4
    exception = 4 * LINE_WORDS + 5
    """Three words for what a handler raised."""
    note = 4 * LINE_WORDS + 8
    """That of the condition which failed."""
    wanted = 4 * LINE_WORDS + 9
    """That condition's left operand."""


HEADER_WORDS = 5 * LINE_WORDS


class InputRecord(IntEnum):
    scalar_type = 0
    rank = 1
    target = 2
    """Where the address of the array's data goes, and after it its sizes."""


class MemoryRecord(IntEnum):
    """A stage's pool and scratch, or a region's result. Python allocates it."""

    address = 0
    capacity = 1


class Operation(IntEnum):
    """`frame[target] = code(frame[left], frame[right])`."""

    code = 0
    target = 1
    left = 2
    right = 3


class Opcode(IntEnum):
    """What an operation computes. `div` and `mod` floor, and give 0 for a divisor of 0."""

    add = 0
    mul = 1
    div = 2
    mod = 3
    min = 4
    max = 5
    load = 6
    """The word at the address `left + right`."""
    scale = 7
    """A product of a time and a count, which saturates."""
    last = 8
    """The last of `right` words at the address `left`, or -1 if there is none."""
    flag = 9
    """The bool at the address `left`."""
    move = 10
    """`left`."""
    less = 11
    differ = 12
    avoid = 13
    """Exchanges the two `MemoryRecord`s at `target`, if the first has the address `left`."""
    equal = 14
    """This and the rest are conditions. They set no word, and their `target` is a note."""
    at_most = 15
    within = 16
    """`0 <= left <= right`."""
    room = 17
    """`at_most`, for the bytes that a memory needs and has. The note is its record."""
    spare = 18
    """`at_most`, for the positions that a cache must have left and will."""


class StepRecord(IntEnum):
    """Operations, and then a launch, a pause or a jump."""

    operations = 0
    operations_end = 1
    calls = 2
    calls_end = 3
    pause = 4
    """The status with which the call returns here, or 0."""
    workers = 5
    """How many its launch was last dealt to."""
    started = 6
    ended = 7
    is_timed = 8
    """A body's steps are timed only all together."""
    condition = 9
    """The index of a word. Unless that is 0, the next step is `target`."""
    target = 10


class CallRecord(IntEnum):
    """A call, whose blocks lie from `begin` on its launch's line, each `block_time` long."""

    routine = 0
    arguments = 1
    block_count = 2
    """The index of the word from which `blocks` is set."""
    time = 3
    """The index of the word that holds the time of all its blocks."""
    blocks = 4
    block_time = 5
    begin = 6
    fault = 7
    fault_value = 8
    fault_bound = 9


class Event(IntEnum):
    """A block that ran while the frame was traced. Times are monotonic nanoseconds."""

    call = 0
    block = 1
    share = 2
    seat = 3
    started = 4
    ended = 5


class HomeShares(IntEnum):
    """A seat's home shares. The unclaimed ones are the last `left` before `end`."""

    left = 0
    end = 1


class WorkerRecord(IntEnum):
    """A worker thread's record, which starts with its `HomeShares` and is never freed."""

    employer = 2
    """The address of the frame that has hired it, or 0."""
    seat = 3
    asleep = 4
    thread = 5
    started = 6
    missed = 7
    """The picoseconds of work that it has lately been left to sleep through."""
    missed_at = 8
    mutex = LINE_WORDS
    condition = 2 * LINE_WORDS


WORKER_WORDS = 3 * LINE_WORDS
