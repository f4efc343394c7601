"""The executor for an existing Ray cluster. Results, code and data travel through Ray."""

import os
import traceback
from collections.abc import Hashable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from graphgym_ext.errors import InputError, require
from graphgym_ext.study.executor import Done, Function, Lost, Message, Parcel, Pool, Site
from graphgym_ext.study.luggage import Luggage

_TICK_S = 0.25


class RayExecutor(Pool):
    """Runs each parcel on one GPU of the cluster or, if it has none, on ``threads`` of its CPUs.

    The cluster is the one in ``RAY_ADDRESS``, or else the one that this machine belongs to.
    """

    shares_disk = False

    def __init__(self, accelerator: str, workers: int | None, threads: int) -> None:
        if workers == 0 or ":" in accelerator:
            raise InputError("--executor ray places runs itself: drop --workers 0 and cuda:N.")
        self.ray = ray = require("ray", "ray")
        if os.environ.get("RAY_ADDRESS", "").startswith("ray://") or (
            ray.is_initialized() and ray.util.client.ray.is_connected()
        ):
            raise InputError(
                "A ray:// address is Ray Client, which cannot stream results. Run this command on "
                "a node of the cluster, or through `ray job submit`."
            )
        self._connects = not ray.is_initialized()
        if self._connects:
            try:
                # "auto" joins a cluster and never starts one.
                ray.init(os.environ.get("RAY_ADDRESS") or "auto", logging_level="error")
            except ConnectionError:
                raise InputError(
                    "No Ray cluster was found. Start one with `ray start --head`, "
                    "or set RAY_ADDRESS."
                ) from None
        resources = ray.cluster_resources()
        self.on_gpu = accelerator != "cpu" and "GPU" in resources
        if accelerator == "cuda" and not self.on_gpu:
            raise InputError("accelerator is cuda, but the Ray cluster has no GPU.")
        if max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]) < threads:
            raise InputError(f"No node of the Ray cluster has the {threads} CPUs of num_threads.")
        slots = resources["GPU"] if self.on_gpu else resources["CPU"] // threads
        self.workers = workers or int(slots)
        # With max_calls=0 a worker outlives its parcel, and keeps its imports and data.
        options = {"num_cpus": threads, "num_gpus": int(self.on_gpu), "max_calls": 0}
        self._remote = ray.remote(max_retries=0, **options)(_serve)
        self._streams: set[Any] = set()

    def __exit__(self, *_: object) -> None:
        self.stop()
        if self._connects:
            self.ray.shutdown()

    @cached_property
    def _sent(self) -> Any:
        return self.ray.put(self.luggage)

    def describe(self) -> str:
        nodes = sum(node["Alive"] for node in self.ray.nodes())
        kind = "GPU" if self.on_gpu else "CPU"
        return f"a Ray cluster (nodes: {nodes}, {kind} workers: {self.workers})"

    def start(self, function: Function, parcel: Parcel) -> Hashable:
        site = Site("cuda:0" if self.on_gpu else "cpu", self.scratch)
        stream = self._remote.remote(function, parcel, site, Path.cwd(), self._sent)
        self._streams.add(stream)
        return stream

    def receive(self) -> Iterator[tuple[Hashable, Message]]:
        for stream in self.ray.wait(list(self._streams), timeout=_TICK_S)[0]:
            try:
                message = self.ray.get(next(stream))
            except StopIteration:
                message = Done()
            except self.ray.exceptions.RayError as error:
                message = Lost(f"Ray lost the parcel: {str(error).strip().splitlines()[-1]}")
            if isinstance(message, (Done, Lost)):
                self._streams.remove(stream)
            yield stream, message

    def stop(self) -> None:
        while self._streams:
            self.ray.cancel(self._streams.pop(), force=True)


def _serve(
    function: Function, parcel: Parcel, site: Site, cwd: Path, luggage: Luggage
) -> Iterator[Message]:
    # A node that shares the command's disk also shares its relative paths and its checkpoints.
    if cwd.is_dir():
        os.chdir(cwd)
    if site.scratch and not site.scratch.is_dir():
        site = Site(site.device, None)
    try:
        luggage.unpack()
        yield from function(parcel, site)
    except InputError as error:
        yield InputError(str(error))
    except Exception:
        traceback.print_exc()
        os._exit(1)  # Ray would otherwise reuse a worker whose CUDA context may be broken.
