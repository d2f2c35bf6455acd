"""The process's worker threads, and how they claim a launch's shares.

A caller hires idle workers for the length of its call, and starts a worker's thread the first time
that it is hired. Each launch gives every seat of the team a home range of shares, so that the same
rows stay with the same core. A seat claims from its own range, then from the others'.

The caller waits for shares and never for workers, so a worker that is asleep, descheduled or lost
to a fork holds nobody up. A worker touches only its own record until it has claimed a share there.
From then until it reports, the launch cannot end, and so the caller's frame and code stay valid.
"""

from __future__ import annotations

from llvmlite import ir

from saturant.backends.cpu.runtime.emitter import C_INT, WORD, Emitter, Value
from saturant.backends.cpu.runtime.records import (
    MAX_THREADS,
    WORD_BYTES,
    WORKER_WORDS,
    Header,
    HomeShares,
    WorkerRecord,
)

POOL = "saturant_workers"
"""The symbol of the workers' records. All zeros is a pool in which no thread has started."""
POOL_WORDS = (MAX_THREADS - 1) * WORKER_WORDS

_SPIN_NANOSECONDS = 50_000
"""A waiting thread keeps its core for this long, and then offers it to others."""
_PATIENCE_NANOSECONDS = 1_000_000
"""After this long it sleeps."""
_NAP_MICROSECONDS = 50
_WAKING_PICOSECONDS = 20_000_000
"""What it costs a caller to wake a sleeping worker."""
_RECENT_NANOSECONDS = 200_000
"""Launches this close together count as one run of work."""
_PAUSE = {"x86_64": ("llvm.x86.sse2.pause",), "aarch64": ("llvm.aarch64.isb", C_INT(15))}


class Team:
    """Emits the workers' functions into a module. Its attributes are the ones to call."""

    def __init__(self, module: ir.Module, architecture: str, run: ir.Function) -> None:
        """`run(frame, seat, share)` does a share of the frame's current launch."""
        self._module, self.run = module, run
        self._pool = ir.GlobalVariable(module, ir.ArrayType(WORD, POOL_WORDS), POOL)
        self._pool.initializer, self._pool.align = self._pool.value_type(None), 128
        self._linger = self._emit_linger(architecture)
        self._claim = self._emit_claim()
        self._drain = self._emit_drain(run)
        self._work = self._emit_work()
        self._hire = self._emit_hire(self._emit_main())
        self.share = self._emit_share()
        """`(frame, shares, workers)`: run all the shares of the frame's current launch."""
        self.visit = self._emit_visit()
        """`(worker, flag)`: be a worker that was hired for one call, until a word is set."""
        self.dismiss = self._emit_dismiss()
        """`(frame)`: let the frame's workers go."""

    def _emit_linger(self, architecture: str) -> ir.Function:
        """`(since)`: wait a moment, and give 0 once it is time to sleep instead."""
        e = Emitter(self._module, "linger", 1)
        waited = e.sub(e.now(), e.arguments[0])
        with e.when(e.test(waited, ">", _PATIENCE_NANOSECONDS)):
            e.give(0)
        with e.when(e.test(waited, ">", _SPIN_NANOSECONDS)):
            e.external("sched_yield")
        e.external(*_PAUSE[architecture], result=ir.VoidType())
        e.give(1)
        return e.function

    def _emit_claim(self) -> ir.Function:
        """`(range)`: take its next share, or give -1."""
        e = Emitter(self._module, "claim", 1)
        (home,) = e.arguments
        with e.when(e.test(e.peek(home, HomeShares.left), ">", 0)):
            left = e.atomic("sub", home, HomeShares.left, 1)
            with e.when(e.test(left, ">", 0)):
                e.give(e.sub(e.get(home, HomeShares.end), left))
        e.give(-1)
        return e.function

    def _emit_drain(self, run: ir.Function) -> ir.Function:
        """`(frame, seat, range, share)`: run a claimed share, then the rest; count them."""
        e = Emitter(self._module, "drain", 4)
        frame, seat, home, first = e.arguments
        share, done = e.local(first), e.local(0)
        with e.loop() as proceed_if:
            proceed_if(e.test(e.get(share), ">=", 0))
            e.call(run, frame, seat, e.get(share))
            e.put(done, 0, e.add(e.get(done), 1))
            e.put(share, 0, e.call(self._claim, home))
        e.give(e.get(done))
        return e.function

    def _emit_work(self) -> ir.Function:
        """`(frame, seat, share)`: drain the seat's range from `share`, then the others; report."""
        e = Emitter(self._module, "work", 3)
        frame, seat, share = e.arguments
        team, seats = e.follow(frame, frame, Header.team), e.get(frame, Header.seats)
        done = e.local(e.call(self._drain, frame, seat, e.get(team, seat), share))
        with e.count(1, seats) as distance:
            victim = e.get(team, e.binary("urem", e.add(seat, distance), seats))
            stolen = e.call(self._drain, frame, seat, victim, e.call(self._claim, victim))
            e.put(done, 0, e.add(e.get(done), stolen))
        e.atomic("sub", frame, Header.unfinished, e.get(done))
        e.give()
        return e.function

    def _emit_main(self) -> ir.Function:
        """`(worker)`: the life of a worker's thread."""
        e = Emitter(self._module, "saturant_worker", 1)
        (worker,) = e.arguments
        idle_since = e.local(e.now())
        with e.loop(), e.when(self._is_idle(e, worker, idle_since)):
            _sleep(e, worker)
            e.put(idle_since, 0, e.now())
        e.builder.unreachable()
        return e.function

    def _emit_visit(self) -> ir.Function:
        e = Emitter(self._module, "visit", 2)
        worker, flag = e.arguments
        idle_since = e.local(e.now())
        with e.loop() as proceed_if:
            proceed_if(e.test(e.peek(flag, 0), "==", 0))
            with e.when(self._is_idle(e, worker, idle_since)):
                e.external("usleep", C_INT(_NAP_MICROSECONDS))
        e.give()
        return e.function

    def _is_idle(self, e: Emitter, worker: Value, idle_since: Value) -> Value:
        """Does any work that a worker has been given, and tells whether it is time to sleep."""
        share = e.call(self._claim, worker)
        with e.when(e.test(share, ">=", 0)):
            frame = e.peek(worker, WorkerRecord.employer)
            e.call(self._work, frame, e.get(worker, WorkerRecord.seat), share)
            e.put(idle_since, 0, e.now())
        return e.test(e.call(self._linger, e.get(idle_since)), "==", 0)

    def _emit_hire(self, main: ir.Function) -> ir.Function:
        """`(frame, wanted)`: grow the team towards `wanted` seats, and give how many it can use."""
        e = Emitter(self._module, "hire", 2)
        frame, wanted = e.arguments
        pool, team = e.builder.ptrtoint(self._pool, WORD), e.follow(frame, frame, Header.team)
        end = e.at(pool, e.mul(e.get(frame, Header.reach), WORKER_WORDS))
        with e.count(pool, end, WORKER_WORDS * WORD_BYTES) as worker:
            seat = e.get(frame, Header.hired)
            with e.when(e.test(seat, ">=", wanted)):
                e.give(wanted)
            idle = e.test(e.peek(worker, WorkerRecord.employer), "==", 0)
            with e.when(idle), e.when(e.occupy(worker, WorkerRecord.employer, frame)):
                e.put(worker, WorkerRecord.seat, seat)
                e.put(team, seat, worker)
                e.put(frame, Header.hired, e.add(seat, 1))
                with e.when(e.test(e.get(worker, WorkerRecord.started), "==", 0)):
                    _start(e, worker, main)
        e.give(e.minimum(wanted, e.get(frame, Header.hired)))
        return e.function

    def _emit_share(self) -> ir.Function:
        e = Emitter(self._module, "share", 3)
        frame, shares, wanted = e.arguments
        team, own = e.follow(frame, frame, Header.team), e.at(frame, Header.own_range)
        e.put(team, 0, own)
        seats = e.call(self._hire, frame, e.minimum(shares, wanted))
        e.put(frame, Header.seats, seats)
        e.put(frame, Header.unfinished, shares)
        each, extra = e.binary("udiv", shares, seats), e.binary("urem", shares, seats)
        with e.count(0, seats) as seat:
            seats_around = seat, e.add(seat, 1)
            begin, end = (e.add(e.mul(i, each), e.minimum(i, extra)) for i in seats_around)
            e.put(e.get(team, seat), HomeShares.end, end)
            e.atomic("xchg", e.get(team, seat), HomeShares.left, e.sub(end, begin))
        with e.count(1, seats) as seat:
            _wake(e, e.get(team, seat), e.mul(each, e.get(frame, Header.width)))
        e.call(self._work, frame, 0, e.call(self._claim, own))
        with e.when(e.test(e.peek(frame, Header.unfinished), ">", 0)):
            since = e.now()
            with e.loop() as proceed_if:
                proceed_if(e.test(e.peek(frame, Header.unfinished), ">", 0))
                with e.when(e.test(e.call(self._linger, since), "==", 0)):
                    e.external("usleep", C_INT(_NAP_MICROSECONDS))
        e.give()
        return e.function

    def _emit_dismiss(self) -> ir.Function:
        e = Emitter(self._module, "dismiss", 1)
        (frame,) = e.arguments
        team = e.follow(frame, frame, Header.team)
        with e.count(1, e.get(frame, Header.hired)) as seat:
            e.atomic("xchg", e.get(team, seat), WorkerRecord.employer, 0)
        e.put(frame, Header.hired, 1)
        e.give()
        return e.function


def _start(e: Emitter, worker: Value, main: ir.Function) -> None:
    """If the system refuses a thread, its shares are stolen and the next employer tries again."""
    e.external("pthread_mutex_init", e.at(worker, WorkerRecord.mutex), 0)
    e.external("pthread_cond_init", e.at(worker, WorkerRecord.condition), 0)
    entry = e.builder.ptrtoint(main, WORD)
    failure = e.external("pthread_create", e.at(worker, WorkerRecord.thread), 0, entry, worker)
    e.put(worker, WorkerRecord.started, e.select(e.test(failure, "==", C_INT(0)), 1, 0))


def _sleep(e: Emitter, worker: Value) -> None:
    """It says that it sleeps and then looks for shares; a caller does the reverse, so one sees."""
    mutex = e.at(worker, WorkerRecord.mutex)
    e.external("pthread_mutex_lock", mutex)
    e.atomic("xchg", worker, WorkerRecord.asleep, 1)
    with e.loop() as proceed_if:
        proceed_if(e.test(e.peek(worker, HomeShares.left), "<=", 0))
        proceed_if(e.test(e.peek(worker, WorkerRecord.asleep), "!=", 0))
        e.external("pthread_cond_wait", e.at(worker, WorkerRecord.condition), mutex)
    e.atomic("xchg", worker, WorkerRecord.asleep, 0)
    e.external("pthread_mutex_unlock", mutex)


def _wake(e: Emitter, worker: Value, work: Value) -> None:
    """A sleeper's shares are left to the others until it has lately missed what waking it costs."""
    with e.when(e.test(e.peek(worker, WorkerRecord.asleep), "!=", 0)):
        now = e.now()
        since = e.sub(now, e.get(worker, WorkerRecord.missed_at))
        is_recent = e.test(since, "<", _RECENT_NANOSECONDS)
        missed = e.add(e.select(is_recent, e.get(worker, WorkerRecord.missed), 0), work)
        e.put(worker, WorkerRecord.missed, missed)
        e.put(worker, WorkerRecord.missed_at, now)
        with e.when(e.test(missed, ">=", _WAKING_PICOSECONDS)):
            mutex = e.at(worker, WorkerRecord.mutex)
            e.external("pthread_mutex_lock", mutex)
            e.atomic("xchg", worker, WorkerRecord.asleep, 0)
            e.external("pthread_mutex_unlock", mutex)
            e.external("pthread_cond_signal", e.at(worker, WorkerRecord.condition))
