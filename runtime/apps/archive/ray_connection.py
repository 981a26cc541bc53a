"""Joins a Ray cluster, or starts one that talks to nothing outside this machine."""

import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from signrt.runtime.errors import BackendError
from signrt.runtime.host import usable_cores

NO_REPORTING = {"RAY_USAGE_STATS_ENABLED": "0"}
LOCAL_ONLY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this keeps a cluster on loopback on Linux too.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(
        32
    ),  # Made once, as Ray keeps the first token that a process gives it.
}
QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected_ray(address: str) -> Iterator[Any]:
    """Be connected to Ray for the length of a `with` block. A connection that the program has is used as it is.

    Args:
        address: "local" starts a cluster on this machine. Anything else is given to `ray.init`.

    Yields:
        The `ray` module.

    Raises:
        BackendError: Ray is not installed, or cannot be reached.
    """
    with _environment(NO_REPORTING | LOCAL_ONLY if address == "local" else NO_REPORTING):
        try:
            ray = import_module("ray")
        except ImportError as error:
            raise BackendError("--ray needs Ray. Install signrt's `ray` extra.") from error
        if ray.is_initialized():
            yield ray
            return
        try:
            _initialise(ray, address)
            yield ray
        finally:
            ray.shutdown()


def _initialise(ray: Any, address: str) -> None:
    try:
        if address == "local":
            with _without_api_server():
                ray.init("local", include_dashboard=False, num_cpus=usable_cores(), **QUIET)
        else:
            ray.init(address, **QUIET)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise BackendError(f"Ray could not be reached at {address}: {error}") from error


@contextmanager
def _without_api_server() -> Iterator[None]:
    """Keep Ray from starting its API server.

    Even with the dashboard and usage reports off, that process asks cloud metadata addresses where it is, and
    Ray has no option against it. The method is private, which is why pyproject.toml bounds Ray's version.
    """
    node_class = import_module("ray._private.node").Node
    original = node_class.start_api_server
    node_class.start_api_server = lambda *arguments, **options: None
    try:
        yield
    finally:
        node_class.start_api_server = original


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(earlier)
