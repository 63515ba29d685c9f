"""Keep a run inside the memory that there is."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# Only CUDA's allocator has an error class. These are the words of torch's CPU allocator and of onnxruntime's arena.
_WORDS = (
    "DefaultCPUAllocator: can't allocate memory",
    "Failed to allocate memory for requested buffer of size",
    "is smaller than requested bytes of",
)
# From glibc's malloc.h, and the values to which it raises them by itself once large blocks are in use.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_USUAL_TRIM, _LARGEST_MMAP = 64 << 20, 32 << 20
_RARE_TRIM = 1 << 30


def out_of_memory(error: BaseException | None) -> bool:
    """Also where the error has been put into other words, as that of a plug-in is."""
    if error is None:
        return False
    named = isinstance(error, torch.OutOfMemoryError) or any(words in str(error) for words in _WORDS)
    return named or out_of_memory(error.__cause__)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory until the end, and then return all of it.

    Left alone, glibc returns a pass's activations and faults them in again for the next, and yet keeps the gaps
    that tensors of many sizes leave, which add up over a long run.
    """
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "malloc_trim"):
        yield
        return
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_MMAP)
    libc.mallopt(_TRIM_THRESHOLD, _RARE_TRIM)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)
        libc.malloc_trim(0)


def halved(batch_size: int, error: BaseException) -> int:
    """The batch size to try after running out of memory."""
    if batch_size == 1:
        raise MemoryError("The model runs out of memory even on one image at a time") from error
    return batch_size // 2
