"""Where and how networks run: the device, its precision, and one image per core."""

import ctypes
import math
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tag2box.errors import Tag2BoxError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # from <malloc.h>
MOST_WORKERS = 8  # beyond this, threads mostly wait for the interpreter lock


def choose_device(name: str | None) -> torch.device:
    """The named device, or else the best one present."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda"] * bool(present) + present + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name is not None and name not in present:
        raise Tag2BoxError(f"There is no device '{name}' on this machine. Give --device one of: {', '.join(present)}.")
    return torch.device(name or present[0])


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def multiplies_bytes(device: torch.device) -> bool:
    """Whether it has a product of bytes at twice the rate of its `fast_dtype`, or more."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def make_fast(network: nn.Module, device: torch.device) -> None:
    """Give a frozen network the device's fastest arithmetic, in place. It cannot be trained or saved afterwards."""
    if multiplies_bytes(device):
        from tag2box.kernels import Avx2Linear, Int8Linear, quantise_linears  # numba is slow to import

        quantise_linears(network, Int8Linear if fast_dtype(device) == torch.bfloat16 else Avx2Linear)
    network.to(device, fast_dtype(device))


def mixed_precision(device: torch.device, enabled: bool = True) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled and fast_dtype(device) == torch.bfloat16)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Within this block, glibc keeps freed memory. Faulting each tensor in afresh costs an eighth of the time."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
    libc.mallopt(M_MMAP_MAX, 0)
    try:
        yield
    finally:  # the values that glibc arrives at by itself in a program with large arrays
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_MMAP_MAX, 65536)


def attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None = None) -> Tensor:
    """Unmasked attention over bfloat16 (..., tokens, channels) on a CPU, as two matrix products."""
    from tag2box.kernels import softmax_

    query = query * (scale or 1 / math.sqrt(query.shape[-1]))
    return softmax_(query @ key.mT.contiguous()) @ value


class MatrixAttention(TorchFunctionMode):
    """Within this block, and in this thread only, bfloat16 attention on a CPU runs as plain matrix products.

    They use the processor's bfloat16 units, where PyTorch's fused kernel takes twice as long on AMD processors.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        plain = kwargs.get("attn_mask") is None and not kwargs.get("is_causal") and not kwargs.get("dropout_p")
        if func is torch.nn.functional.scaled_dot_product_attention and len(args) == 3 and plain:
            query, key, value = args
            if query.is_cpu and query.dtype == torch.bfloat16 and not query.requires_grad:
                scale = kwargs.get("scale")
                if query.shape[-2] * key.shape[-2] < 256**2:
                    return attention(query, key, value, scale)
                heads = zip(query.unbind(1), key.unbind(1), value.unbind(1), strict=True)  # one fits the L2 cache
                return torch.stack([attention(*head, scale) for head in heads], 2).transpose(1, 2)
        return func(*args, **kwargs)


class FloatDepthwise(TorchFunctionMode):
    """Within this block, wide or strided depthwise convolutions on a CPU leave mixed precision.

    oneDNN has no fast bfloat16 kernel for their gradients, which then take up to forty times as long.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and len(args) == 7 and args[0].is_cpu and torch.is_autocast_enabled("cpu"):
            inputs, weight, _, stride, *_, groups = args
            if groups > 1 and weight.shape[1] == 1 and (weight.shape[2] > 3 or tuple(stride) != (1, 1)):
                with torch.autocast("cpu", enabled=False):
                    return func(inputs.float(), *args[1:]).bfloat16()
        return func(*args, **(kwargs or {}))


def map_images[T, R](work: Callable[[T], R], items: Iterable[T], device: torch.device) -> Iterator[R]:
    """Stream `work(item)` in order and without gradients.

    On a CPU each core takes whole images, which is faster than splitting every operation between the cores.
    """
    threads = torch.get_num_threads()
    workers = 1 if device.type == "mps" else min(threads, MOST_WORKERS)  # MPS is not thread-safe

    def start() -> None:
        torch.set_num_threads(max(1, threads // workers))
        torch.set_grad_enabled(False)
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)

    pool = ThreadPoolExecutor(workers, initializer=start)
    pending: deque[Future[R]] = deque()
    try:
        with reusing_memory():
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > (0 if device.type == "mps" else 3 * workers):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
