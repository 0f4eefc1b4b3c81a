"""Extend short marker contigs with simulated reads, and place them on a tree before and after."""

import numpy as np

import phylojax as pj

alignment = pj.read_alignment(pj.example_path("primates.fasta"))
tree = pj.read_tree(pj.example_path("primates.nwk"))
sampled = ["Pan", "Hylobates", "M_fascicularis"]
known = [name for name in alignment.names if name not in sampled]
genes = {name: alignment.to_dict()[name].replace("-", "") for name in sampled}


def simulate_reads(gene: str, rng: np.random.Generator) -> list[str]:
    """Reads of 100 bases from either strand, at a depth of 30, with 1% errors."""
    codes = np.array(["ACGT".index(base) for base in gene])
    starts = rng.integers(0, len(gene) - 99, 30 * len(gene) // 100)
    reads = codes[starts[:, None] + np.arange(100)]
    reads = (reads + (rng.random(reads.shape) < 0.01) * rng.integers(1, 4, reads.shape)) % 4
    reads[::2] = 3 - reads[::2, ::-1]
    return ["".join("ACGT"[code] for code in read) for read in reads]


rng = np.random.default_rng(0)
reads = [read for gene in genes.values() for read in simulate_reads(gene, rng)]
contigs = {name: gene[300:360] for name, gene in genes.items()}
extended = pj.dp.extend_contigs(contigs, reads)
print(extended)

# Placing both sets in one call fits the model only once.
queries = {f"{name} before": contig for name, contig in contigs.items()}
queries |= {f"{name} after": contig for name, contig in extended.sequences.items()}
result = pj.place(alignment.select(known), tree.select(known), queries, "HKY+G4")

for name in sorted(queries, key=lambda name: name.split()[0]):
    if name in result.unplaced:
        print(f"{name:22} {len(queries[name]):3} bases, not placed: {result.unplaced[name]}")
        continue
    best = result.best[name]
    clade = ", ".join(result.tree.clade(best.branch))
    print(f"{name:22} {len(queries[name]):3} bases, weight {best.weight_ratio:.2f} above {clade}")
