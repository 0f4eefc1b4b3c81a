"""Date a tree from the DNA of living species, and the morphology of those and of fossils."""

import phylojax as pj

# The truth, in millions of years. The fossil Early is an ancestor of A and B.
truth = pj.parse_newick("((((A:4,B:4):6,Early:0):5,C:15):15,((D:9,E:9):17,Side:9):4);")
living = list("ABCDE")
bones = pj.simulate(truth, pj.Mk(2), 300, seed=1, lengths=0.015 * truth.lengths).alignment
dna = pj.simulate(truth, "JC", 600, seed=0, lengths=0.005 * truth.lengths).alignment.select(living)

dating = pj.bayes.date(
    {"bones": bones, "dna": dna},
    dates=dict.fromkeys(living, 0) | {"Early": (-11, -9), "Side": (-19, -16)},
    model={"bones": "MK", "dna": "JC"},
    tree_prior="fossilised-birth-death",
    priors={"present_sampling": 0.5},  # half of the living species are in the tree
    calibrations=[pj.bayes.Calibration("root", age=pj.bayes.SoftBounds(20, 45))],
    monophyletic=[["D", "E", "Side"]],
    chains=2,
)
print(dating)
for fossil, probability in (dating.sampled_ancestors or {}).items():
    print(f"{fossil} is an ancestor with probability {probability:.2f}.")
for pair, age in {("A", "B"): 4, ("A", "C"): 15, ("D", "E"): 9}.items():
    node, dates = dating.tree.common_ancestor(pair), dating.dates
    low, high = -dates.high[node], -dates.low[node]
    print(f"{' and '.join(pair)} split {low:.1f} to {high:.1f} million years ago; in truth, {age}.")
