"""Markov random fields: the UAI 2014 models, grids beside PGMax, and a large image beside a graph cut."""

import harness  # isort: skip
import gzip
import math
import os
import time
from functools import partial

import numpy as np
from harness import table
from PIL import Image
from scipy.ndimage import gaussian_filter

import plait
from plait.data import uai
from plait.tasks.denoising import binary_grid, denoise


def marginals_in(text):
    words = iter(text.split()[2:])
    return [np.array([float(next(words)) for _ in range(int(size))]) for size in words]


def uai2014(data, scratch):
    folder, rows, runs = data / "uai2014", [], []
    for name, libdai, best in (line.split() for line in (folder / "peers.tsv").read_text().splitlines()[1:]):
        model, evidence = folder / f"{name}.uai.gz", folder / f"{name}.uai.evid.gz"
        network = plait.MarkovNetwork.from_uai(model)
        observed = uai.read_evidence(evidence, [len(each) for each in network.states.values()])
        truth, log_z = (gzip.decompress((folder / f"{name}.uai.{t}.gz").read_bytes()).decode() for t in ("MAR", "PR"))

        def infer(task, *flags, model=model, evidence=evidence):
            return harness.plait("infer", model, "--evidence", evidence, "--task", task, *flags)

        def error(run, truth=truth, observed=observed):
            pairs = enumerate(zip(marginals_in(run.output), marginals_in(truth)))
            return np.mean([math.dist(a**0.5, b**0.5) / 2**0.5 for v, (a, b) in pairs if v not in observed])

        default, likeliest = infer("MAR"), infer("MAP")
        states = {**dict(enumerate(map(int, likeliest.output.split()[2:]))), **observed}
        score = plait.exact(network.given(states)).log_partition[0] / math.log(10)
        bounds = [float(infer("PR", "--method", each).output.split()[1]) for each in ("mean-field", "trw")]
        gaps = [round(each, 3) + 0.0 for each in (*np.subtract(bounds, float(log_z.split()[-1])), score - float(best))]
        errors = [error(default), error(infer("MAR", "--method", "bp")), float(libdai)]
        rows.append([name, default.errors.split()[1].strip(","), *errors, *gaps])
        runs += [default, likeliest]
    rows.append(["Mean", "", *np.mean([row[2:5] for row in rows], axis=0), "", "", ""])
    header = ["", "Default", "Its error", "BP's", "libDAI's", "ELBO - log Z", "TRW - log Z", "MAP - best known"]
    table("UAI 2014", header, [[f"{c:.3f}" if isinstance(c, float) else c for c in row] for row in rows])
    worst = [max(run.seconds for run in runs), round(max(run.megabytes for run in runs))]
    table("The costliest default run", ["Seconds", "Peak (MB)"], [worst])


def pgmax_grid(scores, pairwise):
    """A function that runs 20 iterations, and the seconds that building the graph takes, before compilation."""
    one_thread = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {one_thread}".strip()
    import jax
    from pgmax import fgraph, fgroup, infer, vgroup

    start, (height, width, states) = time.process_time(), scores.shape
    pixels = vgroup.NDVarArray(num_states=states, shape=(height, width))
    graph, cells = fgraph.FactorGraph(variable_groups=pixels), list(np.ndindex(height, width))
    edges = [[pixels[i, j], pixels[i, j + 1]] for i, j in cells if j + 1 < width]
    edges += [[pixels[i, j], pixels[i + 1, j]] for i, j in cells if i + 1 < height]
    graph.add_factors(fgroup.PairwiseFactorGroup(variables_for_factors=edges, log_potential_matrix=pairwise))
    bp = infer.build_inferer(graph.bp_state, backend="bp")
    arrays = bp.init(evidence_updates={pixels: scores})
    built = time.process_time() - start

    @jax.jit
    def run(arrays):
        return infer.get_marginals(bp.get_beliefs(bp.run(arrays, num_iters=20, damping=0.5, temperature=1.0)))[pixels]

    return lambda: run(arrays).block_until_ready(), built


def grids(data, scratch):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rng, rows = np.random.default_rng(0), []
    for side, states, kind in [(256, 2, "any"), (64, 16, "any"), (64, 16, "Potts")]:
        scores = rng.normal(size=(side, side, states))
        pairwise = 0.5 * (np.eye(states) if kind == "Potts" else rng.normal(size=(states, states)))
        theirs, built = pgmax_grid(scores, pairwise)
        grid = plait.Grid(scores[None], pairwise)

        def ours(grid=grid):
            return plait.belief_propagation(grid, 20, 0.0, 0.5, "parallel").marginals(grid.variables)[0]

        np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
        own, other, building = harness.best_times(ours, theirs, lambda s=scores, p=pairwise: plait.Grid(s[None], p))
        ratios = f"{other / own:.1f}×", f"{built / building:.0f}×"
        rows.append([f"{side} × {side}", states, kind, 1000 * own, 1000 * other, *ratios])
    table("Grids", ["", "States", "Table", "plait (ms)", "PGMax (ms)", "Ratio", "Ratio of building"], rows)


def graph_cut(seen, noise, smoothness):
    import maxflow

    graph = maxflow.Graph[float](seen.size, 2 * seen.size)
    nodes, (kept, flipped) = graph.add_grid_nodes(seen.shape), -np.log([1 - noise, noise])
    graph.add_grid_edges(nodes, smoothness, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), symmetric=True)
    graph.add_grid_tedges(nodes, np.where(seen, kept, flipped), np.where(seen, flipped, kept))
    graph.maxflow()
    return graph.get_grid_segments(nodes)


def images(data, scratch):
    rng = np.random.default_rng(0)
    clean = gaussian_filter(rng.normal(size=(1_000, 1_000)), 8) > 0
    seen = clean ^ (rng.random(clean.shape) < 0.1)
    grid, noise = binary_grid(seen)
    methods = {name: lambda name=name: denoise(seen, name).image for name in ("icm", "mean-field", "bp")}
    methods["PyMaxflow"] = partial(graph_cut, seen, noise, grid.across.scores[0, 0])
    seconds = harness.best_times(*methods.values(), rounds=3)
    rows = [
        [name, 100 * np.mean(restore() != clean), own, f"{seconds[-1] / own:.2f}×"]
        for (name, restore), own in zip(methods.items(), seconds)
    ]
    table("Binary images", ["Method", "Wrong pixels (%)", "Seconds", "Ratio"], rows)


def dense_grid(data, scratch):
    """A photograph, with scores that are smooth blobs under heavy noise, and the kernels of pydensecrf's example."""
    from pydensecrf.densecrf import DenseCRF2D
    from skimage.data import coffee

    rng, rows = np.random.default_rng(0), []
    for width, height in [(500, 375), (1000, 750)]:
        image = np.array(Image.fromarray(coffee()).resize((width, height)))
        blobs = gaussian_filter(rng.normal(size=(height, width, 21)), (width / 12, width / 12, 0))
        scores = (2 * blobs / blobs.std() + rng.normal(size=blobs.shape)).astype(np.float32)
        energies = np.ascontiguousarray(-scores.reshape(-1, 21).T)

        def ours(scores=scores, image=image):
            grid = plait.DenseGrid(scores[None], [(3.0, 3.0), (10.0, 80.0, image[None], 13.0)])
            return plait.mean_field(grid, max_iterations=5).marginals(grid.variables).argmax(axis=3).ravel()

        def theirs(energies=energies, image=image):
            crf = DenseCRF2D(*image.shape[1::-1], 21)
            crf.setUnaryEnergy(energies)
            crf.addPairwiseGaussian(sxy=3, compat=3)
            crf.addPairwiseBilateral(sxy=80, srgb=13, rgbim=image, compat=10)
            return np.argmax(crf.inference(5), axis=0)

        own, other = harness.best_times(ours, theirs, rounds=3)
        changed, agreed = (100 * (ours() == each).mean() for each in (scores.argmax(axis=2).ravel(), theirs()))
        rows.append([f"{width} × {height}", 100 - changed, agreed, own, other, f"{other / own:.1f}×"])
    header = ["Pixels", "Labels changed (%)", "Agreement (%)", "plait (s)", "pydensecrf2 (s)", "Ratio"]
    table("DenseGrid: 21 labels, 5 rounds", header, rows)


if __name__ == "__main__":
    harness.main(uai2014, images, grids, dense_grid)
