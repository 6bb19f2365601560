"""Replaying a training step as a CUDA graph, which saves launching its many small kernels."""

from collections.abc import Callable

import torch

from gandalf_explain.errors import warn

_WARM_UP_CALLS = 3


class Replayed:
    """Calls `step`, which must read and write fixed tensors only.

    On a GPU the first calls run plainly and the rest replay a capture. Capturing runs nothing, so
    if it fails the plain step carries on from the same state.
    """

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self._step, self._device = step, device
        self._calls_to_capture = _WARM_UP_CALLS if device.type == "cuda" else -1

    def __call__(self) -> None:
        if self._calls_to_capture == 0:
            self._step = self._captured()
        self._calls_to_capture -= 1
        self._step()

    def _captured(self) -> Callable[[], None]:
        try:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.device(self._device):
                stream = torch.cuda.Stream()
                # The outer block restores the stream even when ending a failed capture raises.
                with (
                    torch.cuda.stream(stream),
                    torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
                ):
                    self._step()
        except RuntimeError as error:
            message = f"Training goes on without a CUDA graph, and so more slowly: {error}"
            warn(message, stacklevel=2)
            return self._step
        return graph.replay
