"""Keeping small training steps on one core."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

# PyTorch's element-wise loops give a thread at least this many numbers.
THREAD_SHARE = 32_768


def threads_for(numbers: int, device: torch.device) -> AbstractContextManager[Any]:
    """Inside the block, work on tensors this small uses the calling thread alone.

    Their element-wise loops do so anyway. Matrix products on more threads would send every result
    from core to core, which can cost more than it saves. The limit is OpenMP's, for this thread
    and this block, so the user's settings stay as they are.
    """
    if device.type != "cpu" or numbers > THREAD_SHARE or torch.get_num_threads() == 1:
        return nullcontext()
    return _openmp().limit(limits=1)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
