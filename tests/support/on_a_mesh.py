"""Run by tests/likelihood/test_meshes.py: with several host devices, or as one of two processes."""

import json
import sys

import jax

if len(sys.argv) > 2:
    address, rank = f"127.0.0.1:{sys.argv[2]}", int(sys.argv[3])
    jax.distributed.initialize(
        address, 2, rank, heartbeat_timeout_seconds=10, shutdown_timeout_seconds=30
    )
else:
    jax.config.update("jax_num_cpu_devices", 6)

import numpy as np
import numpyro

import phylojax as pj

ALIGNMENT = pj.read_alignment(pj.example_path("primates.fasta"))
TREE = pj.read_tree(pj.example_path("primates.nwk"))
PARTS = {"a": range(20), "b": range(20, 700), "c": range(700, 898)}
MODEL = pj.Partitioned({k: pj.Model(pj.K80(len(x) / 50), pj.Gamma()) for k, x in PARTS.items()})


def score(lengths, likelihood):
    return likelihood(MODEL, lengths)


def of_other_inputs(mesh):
    tips = np.random.default_rng(0).random((12, 898, 4))
    apart = pj.Likelihood(ALIGNMENT, TREE, partitions=PARTS, per_site=True, mesh=mesh)
    by_tips = jax.grad(lambda x, own: own(MODEL, np.asarray(TREE.lengths), tips=x))
    trees = [TREE.select(TREE.names[:count]) for count in (4, 12, 7)]
    batch = pj.LikelihoodBatch([ALIGNMENT.select(x.names) for x in trees], trees, mesh=mesh)
    by_kappa = jax.grad(lambda x, own: own(pj.K80(x), own.lengths) @ np.arange(3.0))
    by_site = jax.value_and_grad(
        lambda x, own: own(pj.BySite(pj.F81(), frequencies=x), np.asarray(TREE.lengths))
    )
    calls = (by_tips, tips, apart), (by_kappa, 2.0, batch), (by_site, tips[0], apart)
    return jax.tree.leaves(pj._engine.meshes.on_host([jax.jit(f)(*x) for f, *x in calls]))


def numbers(mesh, engine):
    likelihood = pj.Likelihood(ALIGNMENT, TREE, partitions=PARTS, engine=engine, mesh=mesh)
    lengths, other = np.asarray(TREE.lengths), TREE.root_at_outgroup("Pan").ladderize()
    batch = jax.jit(jax.vmap(jax.value_and_grad(score), (0, None)))(
        np.outer([1, 2], lengths), likelihood
    )
    found = [*pj._engine.meshes.on_host(batch), likelihood.sites(MODEL, lengths)]
    if engine == "native":
        along = jax.jit(lambda x, own: jax.jvp(lambda y: jax.grad(score)(y, own), (x,), (x,))[1])
        moved = jax.jit(lambda tree, own: score(tree.lengths, own.with_tree(tree)))
        found += [along(lengths, likelihood), moved(other, likelihood)]
        found += [score(other.lengths, likelihood.with_tree(other))]
        found += [pj.site_posteriors(likelihood, MODEL, lengths).rates]
        found += [*of_other_inputs(mesh)]
    arrays = jax.tree.leaves(likelihood._prepared.groups)  # names and site indices are replicated
    held = sum(x.addressable_shards[0].data.nbytes for x in arrays) / sum(x.nbytes for x in arrays)
    # Of a long array only some entries, or the second process would wait on its full pipe.
    some = [np.ravel(x)[:: 1 + np.size(x) // 200] for x in found]
    return {"numbers": np.hstack(some).tolist(), "held": held}


def inference(mesh):
    likelihood = pj.Likelihood(ALIGNMENT, TREE, mesh=mesh)

    def model():
        kappa = numpyro.sample("kappa", numpyro.distributions.LogNormal(1, 1))
        numpyro.sample("y", pj.bayes.Phylo(likelihood, pj.K80(kappa), TREE.lengths), obs=ALIGNMENT)

    kappa = pj.bayes.nuts(model, draws=150, warmup=50, chains=2)["kappa"]
    fitted = pj.fit(ALIGNMENT, TREE, "GTR+FO+G4", mesh=mesh)
    return {"fit": fitted.log_likelihood, "kappa": [kappa.mean, kappa.sd]}


if sys.argv[1] == "endless":
    spread = pj.Likelihood(ALIGNMENT, TREE, mesh=jax.make_mesh((2,), ("patterns",)))
    while True:
        print(spread(pj.JC(), TREE.lengths), flush=True)
shape = json.loads(sys.argv[1])
MESH = jax.make_mesh(tuple(shape.values()), tuple(shape)) if shape else None
print(json.dumps({x: numbers(MESH, x) for x in ("native", "jax")} | inference(MESH)))
