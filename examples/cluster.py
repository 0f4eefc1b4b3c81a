"""Fits one model with its site patterns divided among the processes of a SLURM job.

Submit it with `sbatch cluster.slurm`. Every process runs the whole script. Without SLURM, it runs
as a single process.
"""

import os

import jax

if "SLURM_PROCID" in os.environ:
    jax.distributed.initialize()  # it reads the addresses from SLURM, and must come first

import phylojax as pj

alignment = pj.read_alignment(pj.example_path("primates.fasta"))
tree = pj.read_tree(pj.example_path("primates.nwk"))
mesh = jax.make_mesh((jax.device_count(),), ("patterns",))
result = pj.fit(alignment, tree, "GTR+G4", mesh=mesh)
if jax.process_index() == 0:
    print(result)
