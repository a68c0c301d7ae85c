"""Print every published figure beside its peer, measured in the same run.

It fails if a figure of quality has dropped below the published one.

python benchmarks/run.py DATA [SECTION...]
"""

import sys
from pathlib import Path

import audits
import cones
import error_bars
import floors
import networks
import published
import quality
import real
import scale
import scanners
import speed
import stacks
import wide

SECTIONS = {
    section.__name__: section
    for section in (
        speed.projection,
        speed.reconstruction,
        speed.limits,
        speed.commands,
        wide.sizes,
        wide.parts,
        wide.against_time,
        scale.volumes,
        scale.processes,
        scale.large_photo,
        networks.throughput,
        networks.repair,
        quality.bsd68,
        real.noise_levels,
        real.real_noise,
        real.galaxy,
        quality.whole_volume,
        quality.ct_test,
        quality.paper_blur,
        quality.chosen_weight,
        quality.photons,
        quality.camera_shake,
        quality.real_scans,
        stacks.wide_field,
        stacks.bars,
        stacks.flux,
        stacks.stack_coverage,
        stacks.stack_speed,
        stacks.stack_memory,
        stacks.large_stack,
        stacks.stack_picture,
        cones.against_rtk,
        cones.walnut,
        cones.parallel_volume,
        cones.seams,
        cones.large_fdk,
        cones.large_volume,
        scanners.flaws,
        scanners.flat_pieces,
        scanners.centers,
        scanners.rings,
        scanners.verdicts,
        speed.paper_network,
        audits.linear_gains,
        audits.capped_deblurring,
        audits.audit_speed,
        audits.black_boxes,
        error_bars.coverage,
        error_bars.efficiency,
        error_bars.textures,
        floors.price,
    )
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not Path(sys.argv[1]).is_dir() or set(sys.argv[2:]) - set(SECTIONS):
        sys.exit(f"usage: run.py DATA [{' '.join(SECTIONS)}]")
    for name in sys.argv[2:] or SECTIONS:
        print(f"\n{name}", flush=True)
        for line in SECTIONS[name](Path(sys.argv[1])):
            print(f"  {line}", flush=True)
    if published.dropped:
        sys.exit("\n  ".join(["\nThese figures have dropped:", *published.dropped]))
