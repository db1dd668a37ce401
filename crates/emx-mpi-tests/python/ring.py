#!/usr/bin/env python3
"""Passes objects and buffers round a ring with mpi4py, and prints a digest of all that each rank received."""

import hashlib
import random
import sys

from mpi4py import MPI  # type: ignore[import-not-found]

world = MPI.COMM_WORLD
left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
digest = hashlib.sha256()
for size in (0, 10, 5000, 70_000, 3_000_000):
    sent = random.Random(size + world.rank).randbytes(size)
    # mpi4py receives an object by a matched probe.
    request = world.issend({"body": sent}, right)
    got = world.recv(source=MPI.ANY_SOURCE)["body"]
    request.wait()
    assert got == random.Random(size + left).randbytes(size)
    for part in world.allgather(got):
        digest.update(part)

exposed = bytearray(100_000)
window = MPI.Win.Create(exposed, comm=world)
window.Fence()
body = bytes([world.rank + 1]) * len(exposed)
window.Put(body, right)
window.Fence()
window.Free()
assert set(exposed) == {left + 1}
sys.stdout.write(f"rank {world.rank} passed with {digest.hexdigest()}\n")
