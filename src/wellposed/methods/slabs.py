"""Large volumes, solved slab by slab in bounded memory."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, cast

from torch import Tensor

from wellposed import progress
from wellposed.methods.base import Reconstructor
from wellposed.methods.certificate import Certificate, round_up
from wellposed.operators import Operator, VolumeBeam, Weighted
from wellposed.solvers import Callback, Solution
from wellposed.solvers.solution import lasting

USUAL, LARGEST = 2**25, 2**26  # voxels that are solved at once
MARGIN = 4  # slices on each side of those that are kept, within which a slab's end is felt
THINNEST = 8  # slices that are kept
OVERLAPS_IN_A_SLAB = 4  # at least, if memory allows


class Slab(NamedTuple):
    kept: range  # slices
    rows: range  # of the detector, which see those and their margins
    solved: range  # all the slices that those rows see

    @classmethod
    def around(cls, kept: range, beam: VolumeBeam, margin: int = MARGIN) -> Slab:
        rows = beam.rows_seeing(range(kept.start - margin, kept.stop + margin))
        seen = beam.slices_seen(rows)
        first, last = min(seen.start, kept.start), max(seen.stop, kept.stop)
        return cls(kept, rows, range(max(first, 0), min(last, beam.image_shape[0])))

    def operator(self, A: Operator) -> Operator:
        """It goes on being measured by A's norm, so that a weight means the same in every slab."""
        beam = cast(VolumeBeam, A.unweighted).part(self.solved, self.rows)
        beam.norm = A.norm
        if not isinstance(A, Weighted):
            return beam
        weights = A.weights[:, as_slice(self.rows)]
        # A slab with nothing measured holds zeros, which any weights turn into a blank image.
        return Weighted.keeping_norm(beam, weights) if weights.any() else beam


def as_slice(indices: range, first: int = 0) -> slice:
    """In an array that begins at the index `first`."""
    return slice(indices.start - first, indices.stop - first)


def slabs_of(beam: VolumeBeam, wanted: range) -> list[Slab]:
    """The fewest that fit, of equal thickness. Where they are mostly overlap, thinner ones would
    save little memory and cost much time."""
    area = math.prod(beam.image_shape[1:])
    for count in range(1, max(1, len(wanted) // THINNEST) + 1):
        cuts = [wanted.start + len(wanted) * k // count for k in range(count + 1)]
        slabs = [Slab.around(range(*ends), beam) for ends in pairwise(cuts)]
        overlap = max(len(each.solved) - len(each.kept) for each in slabs)
        limit = min(max(USUAL, OVERLAPS_IN_A_SLAB * overlap * area), LARGEST)
        fits = max(len(each.solved) for each in slabs) * area <= limit
        if fits or 2 * len(slabs[0].kept) <= overlap:
            break
    return slabs


def gain_factor(slabs: Sequence[Slab]) -> float:
    """The whole's gain over a slab's: the root of the most slabs that share a row."""
    return math.sqrt(max(Counter(row for slab in slabs for row in slab.rows).values()))


def in_slabs(proof: Certificate, factor: float) -> Certificate:
    """What slabs with this joined certificate prove of the whole."""
    if factor == 1:
        return proof
    return replace(
        proof,
        gain=factor * proof.gain,
        floor=proof.floor / factor,
        measured_gain=None,
        reason=f"overlapping slabs multiply the gain of one by at most {round_up(factor)}, "
        f"where {proof.reason}",
    )


class Slabs(Reconstructor):
    """Each slab is solved by itself, by the method that `build` makes for its operator."""

    def __init__(
        self, A: Operator, slabs: Sequence[Slab], build: Callable[[Operator], Reconstructor]
    ) -> None:
        super().__init__(A)
        self.slabs, self.parts = slabs, [build(slab.operator(A)) for slab in slabs]

    def solve(
        self,
        y: Tensor,
        start: Tensor | None = None,
        callback: Callback | None = None,
        *,
        with_slack: bool = False,
    ) -> Solution:
        callback, records = lasting(callback), []
        x = y.new_zeros(*y.shape[:2], *self.operator.image_shape)
        with progress.bar("slabs") as show:
            for index, (slab, part) in enumerate(zip(self.slabs, self.parts, strict=True)):
                show(index / len(self.slabs))
                data = y[..., as_slice(slab.rows), :].contiguous()
                guess = None if start is None else start[:, :, as_slice(slab.solved)]
                found = part.solve(data, guess, callback, with_slack=with_slack)
                # The slabs at the ends also give what lies beyond the slices that are wanted.
                first = slab.kept.start if index else slab.solved.start
                last = slab.kept.stop if index + 1 < len(self.slabs) else slab.solved.stop
                x[:, :, first:last] = found.x[:, :, as_slice(range(first, last), slab.solved.start)]
                records.append(replace(found, x=x, dual=None))
                del found  # before the next is solved
        return Solution.of_parts(x, records)

    @cached_property
    def certificate(self) -> Certificate | None:
        proof = Certificate.joined([part.certificate for part in self.parts])
        return proof and in_slabs(proof, gain_factor(self.slabs))
