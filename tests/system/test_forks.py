"""The child of a fork can do all that its parent can, whatever the other threads were doing."""

import pytest

from tests.api.scripts import printed

HEAD = """
import faulthandler, gc, os, signal, threading, time, traceback
import numpy as np

def forked(work):
    if not (child := os.fork()):
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(90)
        try:
            print(work())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.waitpid(child, 0)

def compiles(width=3, **options):
    import saturant as st
    x = np.ones((width, width), "f")
    program = st.compile(lambda x: x @ x + x @ (2 * x), (x,), cache=False, **options)
    return bool((program(x) == 3 * width).all())
"""


def test_a_fork_during_a_compile_leaves_the_collector_as_the_user_had_it():
    script = """
        import saturant as st
        inside, done = threading.Event(), threading.Event()

        def waiting(x):
            inside.set()
            done.wait()
            return x

        for switch in (gc.enable, gc.disable):
            switch(), inside.clear(), done.clear()
            work = lambda: st.compile(waiting, (np.ones(2),), target="reference")
            (thread := threading.Thread(target=work)).start()
            inside.wait()
            forked(lambda: (gc.isenabled(), compiles(target="reference")))
            done.set(), thread.join()
            print(gc.isenabled())
    """
    assert "".join(printed(HEAD, script)) == "(True,True)True(False,True)False"


def test_a_fork_waits_for_imports_and_for_llvm_and_frees_other_locks(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import logging, time, __main__\n"
        "__main__.inside.set()\ntime.sleep(0.3)\nlogging.getLogger('slow')\nWHOLE = True"
    )
    script = """
        import importlib, saturant as st
        inside, done = threading.Event(), threading.Event()

        def importing(x):
            import slow
            return x

        work = lambda: st.compile(importing, (np.ones(2),), target="reference")
        threading.Thread(target=work).start()
        inside.wait()
        forked(lambda: importlib.import_module("slow").WHOLE)

        from saturant.backends.cpu import jit
        from saturant.graph.sizes.expr import Expr
        from functools import cached_property
        program = st.compile(lambda x: {"y": x + 1}, (np.ones(2),), target="reference")
        session = program.session({program.outputs[0].name: "x"})
        cached = [x for x in vars(Expr).values() if isinstance(x, cached_property)]
        locks = [session._lock, *(x.lock for x in cached if hasattr(x, "lock"))]

        def holding():
            for lock in locks:
                lock.acquire()
            with jit.llvm.ffi.lib._lock:
                inside.set()
                time.sleep(0.3)
            done.wait()

        def use():
            session()
            rows = st.Spec("float32", ("n", 4))
            st.compile(lambda x: x.reshape(-1)[1:], (rows,), target="reference")
            return bool(jit.processor()) and session.state["x"].sum()

        inside.clear()
        threading.Thread(target=holding).start()
        inside.wait()
        forked(use)
        done.set()
    """
    assert printed(HEAD, script, cwd=tmp_path) == ["True", "2.0"]


def test_highs_solves_in_the_child_whoever_started_its_workers():
    script = """
        import highspy

        def solves(ilp):
            random, highs = np.random.default_rng(0), highspy.Highs()
            highs.silent()
            highs.setOptionValue("threads", 4)
            flags = [highs.addBinary() for _ in range(15)]
            total = lambda: sum(int(random.integers(1, 99)) * x for x in flags)
            for _ in range(4):
                highs.addConstr(total() <= 350)
            highs.setObjective(total(), highspy.ObjSense.kMaximize)
            ilp._run(highs, time.monotonic() + 600, relaxed=False) if ilp else highs.run()
            return highs.getModelStatus().name

        def extracts():
            from saturant.engine.extraction import ilp
            return solves(ilp)

        print(solves(None))
        forked(extracts)
        print(extracts())
        forked(extracts)
    """
    assert printed(HEAD, script) == ["kOptimal"] * 4


def test_children_and_their_children_compile_after_their_parent_has(tmp_path):
    (tmp_path / "mine.egg").write_text(
        '(rewrite (Neg (Neg x)) x :name "my-negations" :ruleset exact)'
    )
    script = """
        import multiprocessing

        def with_rules(width):
            return compiles(width, rules="mine.egg")

        print(compiles())
        forked(lambda: compiles(4) and not forked(compiles))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map_async(with_rules, [5]).get(90))
    """
    assert printed(HEAD, script, cwd=tmp_path) == ["True"] * 4


def test_a_child_compiles_though_its_parent_used_egglog_and_not_saturant():
    script = """
        from egglog import bindings
        egraph = bindings.EGraph()
        egraph.run_program(*egraph.parse_program("(datatype T (A)) (A) (run 1)"))
        forked(compiles)
    """
    assert printed(HEAD, script) == ["True"]


def test_a_server_that_loads_and_forks_starts_a_session_with_a_cold_cache(tmp_path):
    script = """
        import saturant as st
        rows = [st.Spec("float32", (name, 2)) for name in ("past", "new")]
        st.compile(lambda past, x: np.concatenate([past, -x]), rows, cache=False).save("saved")
        program = st.load("saved")

        def serve():
            session = program.session({program.outputs[0].name: "past"})
            session(np.ones((3, 2), "f")), session(np.ones((1, 2), "f"))
            return session.state["past"].sum()

        forked(serve)
    """
    assert printed(HEAD, script, cwd=tmp_path) == ["-8.0"]


@pytest.mark.parametrize("forks", [2, pytest.param(40, marks=pytest.mark.slow)])
def test_a_child_compiles_at_whatever_moment_of_another_compile_it_is_forked(forks):
    script = f"""
        import saturant
        done = threading.Event()

        def keep_compiling():
            while not done.is_set():
                assert compiles(7)

        (thread := threading.Thread(target=keep_compiling)).start()
        for _ in range({forks}):
            forked(lambda: gc.isenabled() and compiles())
        done.set(), thread.join()
    """
    assert printed(HEAD, script, seconds=90 * forks) == ["True"] * forks


def test_a_child_runs_a_program_that_other_threads_were_running():
    script = """
        import saturant as st
        x = np.ones((256, 256), "f")
        program, done = st.compile(lambda x: x @ x, (x,), threads=3), threading.Event()

        def keep_running():
            while not done.is_set():
                program(x)

        (thread := threading.Thread(target=keep_running)).start()
        for _ in range(5):
            forked(lambda: (program(x) == 256).all())
        done.set(), thread.join()
    """
    assert printed(HEAD, script) == ["True"] * 5


def test_egglog_can_be_imported_after_a_compile_that_used_only_its_bindings():
    script = """
        import sys
        print(compiles(), "egglog" in sys.modules)
        import egglog
        print(bool(egglog.bindings.EGraph().parse_program("(sort T)")), compiles(4))
    """
    assert printed(HEAD, script) == ["True", "False", "True", "True"]
