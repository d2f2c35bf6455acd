"""NVRTC with no driver, and the layer of CuPy calls, which a stand-in backs with the emulator.

The stand-in has only what the installed CuPy has, and holds each call to that one's signature.
"""

import ctypes
import inspect
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import saturant as st
from saturant.backends.cuda import gpu, nvrtc
from saturant.backends.cuda.device import GridLaunch
from saturant.backends.cuda.emulator import DeviceArray, Emulator
from saturant.backends.cuda.kernels.routines import LIGHT, DeviceFunction
from saturant.backends.cuda.launches import SEVERAL
from saturant.backends.cuda.source import Source, entry_name
from saturant.graph.dtypes import DType
from saturant.graph.ops.elementwise import FUNCTIONS
from tests.api import models
from tests.backends.cuda.targets import compiled, needs_cupy, planned

pytestmark = needs_cupy
X = np.arange(60_000, dtype=np.float32).reshape(200, 300) % 7
ROWS = np.array([3, -1, 5])


def function(x, i):
    return np.cumsum(x, 0)[::-1][i] + 1


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_plan_has_registers_shared_memory_and_spills(architecture):
    report = planned(lambda x: np.tanh(x @ x.T).sum(0), X, target=f"cuda:{architecture}").report
    found = report.to_dict()["gpu"]
    assert found["architecture"] == architecture
    assert {launch.device for launch in report.launches} == {"cuda"}
    for grid in found["grids"]:
        assert 16 <= grid["registers"] <= 255 and grid["spill_bytes"] == 0
        assert grid["shared_bytes"] > 0 and grid["waves"] >= 1 and 0 <= grid["lost_occupancy"] < 1
    assert re.search(r"registers +shared +spills", str(report))


def routine(number, body):
    text = f"DEVICE void routine{number}(const Item& item) {{ {body} }}"
    return DeviceFunction(text, 1, 64, frozenset(), LIGHT)


def test_a_hungry_routine_leaves_the_light_class():
    hungry = """f32 *x = tensor<f32>(2) + threadIdx.x, held[80];
        UNROLLED(i, 80) held[i] = x[i * 256];
        for (i64 k = 0; k < argument(3); ++k) UNROLLED(i, 80) held[i] *= held[(i + 7) % 80];
        UNROLLED(i, 80) x[i * 256] = held[i];"""
    source = Source((routine(0, "*tensor<f32>(2) = 0;"), routine(1, hungry)))
    assert nvrtc.compile_source(source, 80)[LIGHT].spill_bytes
    fitted = nvrtc.fit(source, 80)
    assert fitted.classes == {4: [0], 2: [1]}
    assert not any(binary.spill_bytes for binary in nvrtc.compile_source(fitted, 80).values())


@pytest.mark.slow
def test_every_function_and_cast_compiles():
    def load(dtype, at):
        return f"tensor<{dtype}>(2)[{at}]"

    lines = [f"{load(a, 0)} = Cast<{a}>({load(b, 1)});" for a in DType for b in DType]
    for name, row in FUNCTIONS.items():
        for dtype in sorted(row.dtypes, key=str):
            types = ["bool", dtype, dtype] if name == "Where" else [dtype] * row.arity
            operands = ", ".join(map(load, types, range(3)))
            lines.append(f"{load('bool' if row.predicate else dtype, 3)} = {name}({operands});")
    source = Source((routine(0, "\n".join(lines)),))
    assert nvrtc.compile_source(source, 90, is_wide=True)[LIGHT].cubin.startswith(b"\x7fELF")


def test_no_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    with pytest.raises(st.Error, match=r"pip install 'saturant\[cuda\]'"):
        compiled(function, X, ROWS, target="cuda")


@pytest.mark.parametrize("target", ["cuda", "cuda:sm_80"])
def test_no_driver_says_what_to_do(target):
    import cupy

    if cupy.cuda.is_available():
        pytest.skip("this machine has a GPU")
    with pytest.raises(st.Error, match=r"no GPU.*'cuda-emulated'"):
        compiled(function, X, ROWS, target=target)


def like(real, **members):
    """Members that `real` has too. Anything else is its own, if that is a number or an error."""

    def checked(name, member):
        original = getattr(real, name)
        if not callable(member) or isinstance(member, type):
            return member

        def call(*arguments, **named):
            signature_of(original).bind(*[None] * inspect.isclass(real), *arguments, **named)
            assert not is_native(original) or all(type(x) in (int, bytes, str) for x in arguments)
            return member(*arguments, **named)

        return call

    plain = {k: x for k, x in vars(real).items() if type(x) is int or k.endswith("Error")}
    return SimpleNamespace(**plain, **{name: checked(name, x) for name, x in members.items()})


def is_native(function):
    return "cupy_backends" in (getattr(function, "__module__", "") or "")


def signature_of(function):
    """Cython keeps some signatures only as the first line of the docstring."""
    try:
        return inspect.signature(function)
    except ValueError:
        names = re.search(r"\((.*)\)", function.__doc__.splitlines()[0])[1]
        pairs = (x.partition("=") for x in names.split(",") if x)
        parameters = ", ".join(
            name.split()[-1] + "=0" * bool(default) for name, default, _ in pairs
        )
        return inspect.signature(eval(f"lambda {parameters}: None"))


class StandIn:
    """An A100 with two multiprocessors."""

    def __init__(self, cupy):
        self.emulator, self.log, self.captured, self.entries = Emulator(), [], None, {}
        cuda, runtime, device = cupy.cuda, cupy.cuda.runtime, self
        self.waits, self.is_capturing, self.refusals, self.unpooled = [], False, 0, []
        self.no_memory = runtime.CUDARuntimeError(2)
        figures = {
            "MultiProcessorCount": 2,
            "MaxSharedMemoryPerMultiprocessor": 164 << 10,
            "MemoryClockRate": 1_593_000,
            "GlobalMemoryBusWidth": 5120,
            "MaxRegistersPerMultiprocessor": 65536,
            "MaxThreadsPerMultiProcessor": 2048,
            "L2CacheSize": 40 << 20,
            "CooperativeLaunch": 1,
        }
        attributes = {getattr(runtime, f"cudaDevAttr{k}"): x for k, x in figures.items()}
        graph = like(cuda.Graph, launch=self.replay)
        methods = like(cuda.Stream, begin_capture=self.begin, end_capture=lambda: graph)

        class Stream:
            """It is no context: CuPy's would forget at its end what `use` had chosen."""

            begin_capture = staticmethod(methods.begin_capture)
            end_capture = staticmethod(methods.end_capture)

            def __init__(self, ptr=99, **named):
                inspect.signature(cuda.Stream.__init__).bind(None, **named)
                self.ptr = ptr

            def use(self):
                signature_of(cuda.Stream.use).bind(None)
                device.current = self

            @classmethod
            def from_external(cls, other):
                inspect.signature(cuda.Stream.from_external).bind(other)
                return cls(other.__cuda_stream__()[1])

        class Device(nullcontext):
            compute_capability = like(cuda.Device, compute_capability="80").compute_capability

        self.current = Stream(7)
        pool = like(cuda.MemoryPool, free_all_blocks=lambda: self.log.append(("trim", None)))
        module = like(cuda.Module, load=self.load, get_function=self.function)
        self.cupy = like(
            cupy,
            empty=lambda shape, dtype: DeviceArray(np.empty(shape, dtype)),
            asarray=lambda array, order: self.emulator.contiguous(array),
            get_default_memory_pool=lambda: pool,
            cuda=SimpleNamespace(
                Memory=like(cuda, Memory=self.unpooled_memory).Memory,
                Device=Device,
                Stream=Stream,
                Module=lambda: module,
                **vars(like(cuda, alloc=self.alloc, get_current_stream=lambda: self.current)),
                runtime=like(
                    runtime,
                    getDevice=lambda: 0,
                    deviceGetAttribute=lambda attribute, device: attributes[attribute],
                    pointerGetAttributes=lambda address: like(runtime.PointerAttributes, device=0),
                    memcpyAsync=lambda to, source, size, kind, stream: self.copy(
                        to, source, size, stream
                    ),
                    streamSynchronize=self.waits.append,
                    streamIsCapturing=lambda stream: self.is_capturing,
                ),
                driver=like(
                    cuda.driver,
                    launchKernel=lambda *x: self.launch(*x[:-1]),
                    launchCooperativeKernel=lambda *x: self.launch(*x, is_cooperative=True),
                    occupancyMaxActiveBlocksPerMultiprocessor=lambda entry, threads, shared: (
                        self.emulator.capacity(entry, shared) // 2
                    ),
                ),
            ),
        )

    def alloc(self, size):
        memory = self.emulator.allocate(size)
        return SimpleNamespace(ptr=memory.address, memory=memory)

    def unpooled_memory(self, size):
        if self.refusals:
            self.refusals -= 1
            raise self.no_memory
        self.unpooled.append(size)
        return self.alloc(size)

    def copy(self, to, source, size, stream):
        self.log.append(("copy", stream))
        ctypes.memmove(to, source, size)

    def load(self, cubin):
        assert cubin.startswith(b"\x7fELF")
        self.cubin = cubin

    def function(self, name):
        assert name.encode() in self.cubin
        return SimpleNamespace(ptr=self.entries[name])

    def launch(self, entry, blocks, y, z, threads, j, k, shared, stream, at, is_cooperative=False):
        assert (y, z, j, k) == (1, 1, 1, 1)
        words = (
            ctypes.c_uint64.from_address(x).value for x in (ctypes.c_void_p * 6).from_address(at)
        )
        launch = GridLaunch(entry, blocks, threads, shared, tuple(words), is_cooperative)
        if stream == 99:
            return self.captured.append(launch)
        self.log.append(("cooperative" if is_cooperative else "launch", stream))
        assert self.emulator.launch(launch)
        return None

    def begin(self):
        self.captured = []

    def replay(self, stream):
        self.log.append(("replay", stream.ptr))
        self.emulator.capture(self.captured)()


@pytest.fixture
def stand_in(monkeypatch):
    import cupy

    found, compile_source = StandIn(cupy), nvrtc.compile_source

    def compile_both(source, capability, is_wide=False, recall=None):
        entries = found.emulator.load(source, is_wide).entries
        found.entries |= {entry_name(occupancy): x for occupancy, x in entries.items()}
        return compile_source(source, capability, is_wide, recall)

    monkeypatch.setattr(gpu, "_cupy", lambda: found.cupy)
    monkeypatch.setattr(nvrtc, "compile_source", compile_both)
    return found


def test_the_layer_launches_copies_and_replays_on_the_current_stream(stand_in):
    program = compiled(function, X, ROWS, target="cuda")
    assert (program.plan.target, program.plan.threads) == ("cuda", 2)
    np.testing.assert_array_equal(program(X, ROWS), function(X, ROWS))
    program.executable.forms = (SEVERAL,)
    for _ in range(3):
        result = program(DeviceArray(np.asfortranarray(X)), ROWS)
        np.testing.assert_array_equal(result.get(), function(X, ROWS))
    assert set(stand_in.log) == {(x, 7) for x in ("copy", "cooperative", "launch", "replay")}
    with pytest.raises(st.Error, match="index 200 is out of range"):
        program(X, np.array([0, 200, 0]))


def test_a_stream_that_is_capturing_is_refused(stand_in):
    program = compiled(function, X, ROWS, target="cuda")
    stand_in.is_capturing, stand_in.log[:] = True, []
    with pytest.raises(st.Error, match="while its stream captures a CUDA graph"):
        program(DeviceArray(X), ROWS)
    assert not stand_in.log


def test_the_default_streams_of_two_threads_are_told_apart(stand_in):
    device = gpu.CupyDevice(gpu.present_target())

    def key():
        with device.queue(()) as queue:
            return queue.key

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(key).result() == key()
        stand_in.current.ptr = stand_in.cupy.cuda.runtime.streamPerThread
        assert pool.submit(key).result() != key() == key()


@pytest.mark.parametrize(("stream", "waits"), [(None, []), (7, []), (8, [8, 7])])
def test_an_array_of_another_stream_is_awaited_and_then_read_in_time(stand_in, stream, waits):
    array = SimpleNamespace(__cuda_array_interface__={"data": (256, False), "stream": stream})
    with gpu.CupyDevice(gpu.present_target()).queue([array]):
        assert stand_in.waits == waits[:1]
    assert stand_in.waits == waits


def test_constants_stay_out_of_the_pool_of_any_one_stream(stand_in):
    stand_in.refusals = 1
    program = compiled(lambda x: x + X, X, target="cuda")
    assert stand_in.unpooled[0] >= X.nbytes and ("trim", None) in stand_in.log
    np.testing.assert_array_equal(program(X), 2 * X)
    stand_in.refusals = 2
    with pytest.raises(st.Error, match=r"no room for [\d,]+ bytes of constants"):
        compiled(lambda x: x + X, X, target="cuda")


def test_code_for_another_architecture_is_refused(stand_in):
    with pytest.raises(st.Error, match="sm_80 and cannot run the target 'cuda:sm_90'"):
        compiled(function, X, ROWS, target="cuda:sm_90")


def test_tensors_of_pytorch_bring_their_stream_and_get_tensors_back(stand_in, monkeypatch):
    torch = pytest.importorskip("torch")

    class OnGpu(torch.Tensor):
        is_cuda, device = True, torch.device("cuda:0")
        __cuda_array_interface__ = property(lambda x: x.numpy().__array_interface__)

    def empty(shape, dtype, device, empty=torch.empty):
        assert device == "cuda:0"
        return empty(shape, dtype=dtype).as_subclass(OnGpu)

    x = torch.from_numpy(np.asfortranarray(X)).as_subclass(OnGpu)
    program = compiled(function, x, ROWS, target="cuda")
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=42))
    monkeypatch.setattr(torch, "empty", empty)
    del stand_in.log[:]
    np.testing.assert_array_equal(program(x, ROWS).numpy(), function(X, ROWS))
    assert {stream for _, stream in stand_in.log} == {42}
    assert stand_in.current.ptr == 7


def test_a_session_and_what_is_bound_from_it_run_on_the_providers_device(stand_in):
    cuda, current = stand_in.cupy.cuda, [0]

    class Device(cuda.Device):
        def __enter__(self):
            if self.enter_result > 1:
                raise cuda.runtime.CUDARuntimeError(101)
            current.append(self.enter_result)

        def __exit__(self, *error):
            current.pop()

    cuda.Device, cuda.runtime.getDevice = Device, lambda: current[-1]
    model, name = models.pair().SerializeToString(), "CUDAExecutionProvider"
    program = st.InferenceSession(model, None, [name], [{"device_id": "1"}]).program
    bound = program.bind(left=X[:2, :3])
    assert (program.executable.device.number, bound.executable.device.number) == (1, 1)
    assert current == [0]
    with pytest.raises(st.OptionError, match="device_id 2 cannot be used"):
        st.InferenceSession(model, providers=[(name, {"device_id": 2})])
