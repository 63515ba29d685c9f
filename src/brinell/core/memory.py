"""Keep a run inside the memory that there is."""

import ctypes
import sys

import torch

# Only CUDA's allocator has an error class. These are the words of torch's CPU allocator and of onnxruntime's arena.
_WORDS = (
    "DefaultCPUAllocator: can't allocate memory",
    "Failed to allocate memory for requested buffer of size",
    "is smaller than requested bytes of",
)


def out_of_memory(error: BaseException | None) -> bool:
    """Also where the error has been put into other words, as that of a plug-in is."""
    if error is None:
        return False
    named = isinstance(error, torch.OutOfMemoryError) or any(words in str(error) for words in _WORDS)
    return named or out_of_memory(error.__cause__)


def return_free_memory() -> None:
    """glibc keeps the gaps that tensors of many sizes leave in its heap, and over a long run they add up."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def halved(batch_size: int, error: BaseException) -> int:
    """The batch size to try after running out of memory."""
    if batch_size == 1:
        raise MemoryError("The model runs out of memory even on one image at a time") from error
    return batch_size // 2
