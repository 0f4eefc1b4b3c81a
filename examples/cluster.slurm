#!/bin/bash
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --time=01:00:00
# One process on each machine uses all of its cores. With GPUs, ask for one task for each GPU.
srun --kill-on-bad-exit python cluster.py
