"""What the compiler knows of a processor."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from saturant.graph.dtypes import DType
from saturant.graph.records import dataclass

WARP = 32
THREADS = 256
"""The threads of every block on a GPU."""

# Lowering cuts a CPU's blocks by these, and the costs foresee that.
#: The most and the fewest register tiles in a block's rows, where there are that many.
MOST_STRIPS, FEWEST_STRIPS = 24, 4
#: A tile of a contiguous axis is a multiple of this, and so of any vector.
RUN = 64
#: Elements that a block of several phases covers, so that later ones find them in cache.
CACHED_ELEMENTS = 1 << 12
#: The part of the second cache that a chunk of a panel may fill.
_CHUNK_SHARE = 8
#: Tiles that pack their chunks round the length of each up to a multiple of this.
CHUNK_UNIT = 16


@dataclass(frozen=True)
class Gpu:
    """An NVIDIA GPU. Registers, shared memory and threads are those of one multiprocessor."""

    capability: int
    """80 for sm_80."""
    multiprocessors: int
    shared_bytes: int
    memory_bytes_per_second: float
    registers: int = 1 << 16
    threads: int = 2048


@dataclass(frozen=True)
class Target:
    """A kind of processor."""

    name: str
    vector_bytes: int
    registers: int
    tile_rows: int
    """Rows of a contraction's register tile."""
    tile_vectors: int
    """Vectors in each row of that tile."""
    caches: tuple[int, int, int]
    """Bytes of a core's first and second cache, and of the shared third."""
    gpu: Gpu | None = None
    extensions: tuple[str, ...] = ()
    """The narrow products, "bf16" and "int8", that it has dot-product instructions for."""

    @property
    def label(self) -> str:
        """The name with the extensions, such as "cpu:avx512+int8"."""
        return "+".join((self.name, *self.extensions))

    @property
    def adds_byte_pairs(self) -> bool:
        """Whether its best product of bytes adds them in pairs, in 16 bits that may saturate."""
        return self.name in ("cpu:avx2", "cpu:avx512") and "int8" not in self.extensions

    def keeping(self, used: Container[str]) -> Target:
        """Without the extensions that a plan has no use for, so that it runs on more processors."""
        return replace(self, extensions=tuple(x for x in self.extensions if x in used))

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.bytes

    def panel(self, dtype: DType) -> int:
        """Columns of the register tile, and so of a packed right operand's panels."""
        return self.tile_vectors * self.lanes(dtype)

    def chunk(self, dtype: DType) -> int:
        """The most rows of a panel that are used at a time, so that they stay in cache."""
        return self.caches[1] // (_CHUNK_SHARE * self.panel(dtype) * dtype.bytes)

    def worth_chaining(self, threads: int = 2) -> int:
        """The least bytes for a chain. Prefetching hides a tensor that fits the shared cache."""
        return max(self.caches[2] // (2 if self.gpu else 2 * max(threads, 2)), self.caches[1])

    def stream_tile(self, is_wide: bool) -> int:
        """The terms in a tile of a long fold. It `is_wide` if many rows share the first cache."""
        return max(min(self.caches[0], 32 * _KIB) // (256 if is_wide else 16), 2)


_KIB, _MIB = 1 << 10, 1 << 20

TARGETS = {
    target.name: target
    for target in (
        Target("cpu:sse2", 16, 16, 4, 2, (32 * _KIB, 256 * _KIB, 8 * _MIB)),
        Target("cpu:avx2", 32, 16, 6, 2, (32 * _KIB, 512 * _KIB, 32 * _MIB)),
        Target("cpu:avx512", 64, 32, 6, 4, (32 * _KIB, _MIB, 32 * _MIB)),
        Target("cpu:neon", 16, 32, 6, 4, (64 * _KIB, _MIB, 32 * _MIB)),
    )
}
"""The CPUs."""

EXTENDED_TARGETS = {
    target.label: target
    for name, choices in (
        ("cpu:avx2", [("int8",)]),
        ("cpu:avx512", [("bf16",), ("int8",), ("bf16", "int8")]),
        ("cpu:neon", [("bf16",), ("int8",), ("bf16", "int8")]),
    )
    for target in (replace(TARGETS[name], extensions=extensions) for extensions in choices)
}
"""The CPUs with dot-product instructions, by label."""

CUDA, EMULATED = "cuda", "cuda-emulated"


def gpu_target(name: str, gpu: Gpu, cache_bytes: int) -> Target:
    """A GPU as a processor whose cores are its multiprocessors, and whose vectors are warps."""
    return Target(
        name, 4 * WARP, 255, 16, 1, (gpu.shared_bytes, gpu.shared_bytes, cache_bytes), gpu
    )


_A100, _H100 = Gpu(80, 108, 164 * _KIB, 2039e9), Gpu(90, 132, 228 * _KIB, 3350e9)

GPU_TARGETS = {
    target.name: target
    for target in (
        gpu_target("cuda:sm_80", _A100, 40 * _MIB),
        gpu_target("cuda:sm_90", _H100, 50 * _MIB),
        gpu_target(EMULATED, _A100, 40 * _MIB),
    )
}
"""The GPUs that can be planned for where there is none. The emulator runs sm_80's plans."""


def is_gpu(name: str) -> bool:
    """Whether a target is one of the CUDA back end's."""
    return name == CUDA or name in GPU_TARGETS
