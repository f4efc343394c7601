"""Each rival against its equations, written densely for one graph, in outputs and gradients.

``A[i, j]`` is 1 for an edge from j to i, and ``E[i, j]`` holds its features.
"""

import math
from functools import partial
from itertools import combinations

import networkx as nx
import pytest
import torch
import torch.nn.functional as F
from torch.nn import ReLU
from torch_geometric.nn import dense_diff_pool

from graphgym_ext.nn import Graphs, HierarchicalSinkhornPooling
from graphgym_ext.nn.rivals import (
    classic,
    diffpool,
    enahpool,
    gknn,
    gmt,
    gps,
    grit,
    patches,
    selecting,
    sep,
    subgraphormer,
    union_snn,
)

N, D = 9, 12
EYE = torch.eye(N, dtype=torch.float64)
A = torch.from_numpy(nx.to_numpy_array(nx.gnm_random_graph(N - 1, 12, seed=3)))
A = F.pad(A, (0, 1, 0, 1))  # The last node is isolated.
TO, BY = A.nonzero().T
E = torch.randn(N, N, D, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
E = E * A[..., None]


def agree(module, reference, *more, pick=lambda out: getattr(out, "x", out)):
    module = module.double().eval()
    torch.manual_seed(1)
    for part in module.modules():
        if isinstance(part, torch.nn.BatchNorm1d):
            part.running_mean.normal_(0, 0.2)
            part.running_var.uniform_(0.5, 2)
    for weight in module.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    x = torch.randn(N, D, dtype=torch.float64, requires_grad=True)
    graphs = Graphs(x, torch.stack([BY, TO]), torch.zeros(N, dtype=torch.long), 1, None, E[TO, BY])
    found = []
    for out in (pick(module(graphs, *more)), reference(module, x)):
        leaves = [x, *module.parameters()]
        grads = torch.autograd.grad(out.sin().sum(), leaves, materialize_grads=True)
        found.append([out.flatten(), *grads])
    assert found[0][0].abs().sum() > 0
    torch.testing.assert_close(*found, rtol=1e-5, atol=1e-6)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def gcn(conv, x, adj=A):
    loops = adj.diagonal()
    adj = adj + torch.diag((loops == 0).double())
    scale = adj.sum(1).rsqrt()
    return (scale[:, None] * adj * scale) @ conv.lin(x) + conv.bias


def gine(x, adj=A, e=E):
    return (adj[..., None] * (x + e).relu()).sum(1)


def rows(module, x):
    return module(x.reshape(-1, x.size(-1))).view(*x.shape[:-1], -1)


def gated(block, x, e=E):
    conv = block.conv
    a, b, d, by = conv.nodes(x).chunk(4, 1)
    t = d[:, None] + by + conv.edges(e)
    gate = t.sigmoid() * A[..., None]
    m = a + (gate * b).sum(1) / (gate.sum(1) + 1e-6)
    return x + block.after[0](m).relu(), e + rows(conv.update[0], t).relu()


def feed(ffn, x):
    return ffn.norm(x + ffn.mlp[3](ffn.mlp[0](x).relu()))


def summary(x):
    return torch.cat([x.amax(0), x.mean(0)])


def blocks(kind, ffn=False):
    return [classic.classic_block(kind, D, 0.5, True, ffn, ReLU) for _ in range(2)]


def test_gatedgcn_passes_its_edges_on():
    agree(torch.nn.Sequential(*blocks("gatedgcn")), lambda m, x: gated(m[1], *gated(m[0], x))[0])


@pytest.mark.parametrize("kind", ["gcnconv", "gcn", "gcne", "gine"])
def test_gnn_plus(kind):
    def reference(m, x):
        out = {
            "gcnconv": lambda: gcn(m.conv, x),
            "gcn": lambda: m.after[0](gcn(m.conv, x)),
            "gcne": lambda: m.after[0](m.conv.bias + gine(m.conv.lin(x))),
            "gine": lambda: m.conv.mlp(x + gine(x)),
        }[kind]()
        return feed(m.finish[1], m.finish[0](x + out.relu()))

    agree(blocks(kind, ffn=True)[0], reference)


def test_vn_g():
    def reference(m, x):
        e = E
        for layer, answer in zip(m.layers, m.answers, strict=True):
            x, e = gated(layer, x, e)
            x = x + answer(x).mean(0)
        return x

    agree(classic.VirtualNodeAfter(D, blocks("gatedgcn")), reference)


def attend(q, k, v, heads):
    split = (part.chunk(heads, 1) for part in (q, k, v))
    outs = [(q @ k.T / math.sqrt(q.size(1))).softmax(1) @ v for q, k, v in zip(*split, strict=True)]
    return torch.cat(outs, 1)


def test_gps():
    def reference(m, x):
        inner = m.everywhere.attention
        qkv = F.linear(x, inner.in_proj_weight, inner.in_proj_bias).chunk(3, 1)
        local = m.local.finish(x + m.local.conv.mlp(x + gine(x)))
        return feed(m.feed, local + m.norm(x + inner.out_proj(attend(*qkv, 3))))

    agree(gps.GPSLayer(D, "GINE", gps.Attention(D, 3, 0.5), 0.5, ReLU), reference)


def test_graph_mamba():
    def scan(m, x):
        u, z = m.in_proj(x).chunk(2, 1)
        padded = F.pad(u, (0, 0, 3, 0))
        u = torch.stack([(padded[t : t + 4] * m.conv1d.weight[:, 0].T).sum(0) for t in range(N)])
        u = F.silu(u + m.conv1d.bias)
        low, b, c = m.x_proj(u).split([1, 16, 16], 1)
        dt, state, ys = F.softplus(m.dt_proj(low)), 0, []
        for t in range(N):
            state = (-dt[t, :, None] * m.A_log.exp()).exp() * state + torch.outer(
                dt[t] * u[t], b[t]
            )
            ys.append(state @ c[t] + m.D * u[t])
        return m.out_proj(torch.stack(ys) * F.silu(z))

    def reference(m, x):
        noise = torch.from_numpy(gps.np.random.RandomState(0).rand(N, 5)).T
        orders = [EYE[(A.sum(0) + draw).argsort()] for draw in noise]
        far = sum(order.T @ scan(m.everywhere.mamba, order @ x) for order in orders) / 5
        return feed(m.feed, m.local.finish(gated(m.local, x)[0]) + m.norm(x + far))

    agree(gps.GPSLayer(D, "CustomGatedGCN", gps.Scan(D), 0.0, ReLU), reference)


def test_grit():
    def reference(m, x):
        step = A / A.sum(1, keepdim=True).clamp_min(1)
        walks = torch.stack([step.matrix_power(k) for k in range(4)], 2)
        x, e = x + m.of_node(walks[range(N), range(N)]), m.of_pair(walks) + E
        for layer in m.layers:
            scale, shift = layer.pair(e).chunk(2, 2)
            s = (layer.query(x)[:, None] + layer.key(x)) * scale
            z, outs = (s.sign() * s.abs().sqrt() + shift).relu(), []
            for h, (z_h, v) in enumerate(
                zip(z.chunk(3, 2), layer.value(x).chunk(3, 1), strict=True)
            ):
                weight = (z_h @ layer.score[h]).clamp(-5, 5).softmax(1)
                outs.append((weight[..., None] * (v + z_h @ layer.pair_value[h])).sum(1))
            first, second = layer.by_degree
            out = torch.cat(outs, 1) * (first + A.sum(1, keepdim=True).log1p() * second)
            x = feed(layer.feed, layer.norm(x + layer.out(out)))
            e = layer.pair_out and rows(layer.pair_norm, e + layer.pair_out(z))
        return x

    agree(grit.GRIT(D, 2, 3, steps=4), reference)


def gat(conv, x, adj, e=None):
    """PyG's loops get the mean of a node's incoming edge features."""
    z = conv.lin(x).view(len(x), conv.heads, -1)
    score = (z * conv.att_dst).sum(2)[:, None] + (z * conv.att_src).sum(2)
    eye = torch.eye(len(x), dtype=x.dtype)
    if e is not None:
        e = e + eye[..., None] * (e.sum(1) / adj.sum(1, keepdim=True).clamp_min(1))
        score = score + (conv.lin_edge(e).unflatten(2, (conv.heads, -1)) * conv.att_edge).sum(3)
    weight = F.leaky_relu(score, 0.2).masked_fill((adj + eye == 0)[..., None], -math.inf).softmax(1)
    return torch.einsum("ijh,jhc->ihc", weight, z).flatten(1) + conv.bias


def test_subgraphormer():
    def reference(m, x):
        hops = torch.from_numpy(nx.floyd_warshall_numpy(nx.from_numpy_array(A.numpy())))
        x = x + m.distance(hops.clamp_max(5).where(hops.isfinite(), 6).long())
        for layer in m.layers:
            inner, outer = (partial(gat, conv, adj=A, e=E.relu()) for conv in layer.attentions)
            within = torch.stack([inner(x[s]) for s in range(N)])
            across = torch.stack([outer(x[:, v]) for v in range(N)], 1)
            point = layer.point((1 + layer.eps) * x + x[range(N), range(N)])
            x = x + rows(layer.norm, layer.lin(torch.cat([within, across, point], 2))).relu()
        return x.mean(0)

    agree(subgraphormer.Subgraphormer(D, 2, heads=2, edges=True), reference)


def test_unionsnn():
    shares = 1 + torch.rand(N, N, dtype=torch.float64)

    def reference(m, x):
        states = [m.embed(x)]
        for layer in m.layers:
            z, weight = layer.lin(states[-1]), 1 + layer.weigh(shares[..., None]).softmax(2)
            states.append(
                states[-1] + layer.mlp((1 + layer.eps) * z + (A[..., None] * weight * z).sum(1))
            )
        return sum(head(h.sum(0)) for head, h in zip(m.heads, states, strict=True))

    agree(union_snn.UnionSNN(D, D, 3, 2, 0.5), reference, shares[TO, BY])


def test_gsapool_mid():
    def reference(m, x):
        adj, total = A, 0
        for conv, pool in zip(m.convs, m.pools, strict=True):
            x = gcn(conv, x, adj).relu()
            scores = 0.6 * gcn(pool.by_structure, x, adj) + 0.4 * pool.by_features(x)
            kept = scores.abs().sum(1).topk(math.ceil(len(x) / 2)).indices
            x = torch.cat([gat(pool.fuse, x, adj) * s.tanh()[:, None] for s in scores.T], 1)[kept]
            adj, total = adj[kept][:, kept], total + summary(x)
        return m.head(total)

    pool = partial(selecting.MIDPool, scores=3, drop=0.5)
    agree(selecting.SelectingNetwork(D, D, 3, pool, levels=2), reference)


def test_asap():
    def reference(m, x):
        pool, near = m.pool, A + EYE
        seen = gcn(pool.gnn_intra_cluster, x).expand(N, -1, -1)
        query = pool.lin(seen.masked_fill(near[..., None] == 0, -math.inf).amax(1))
        both = torch.cat([query[:, None].expand(-1, N, -1), seen], 2)
        score = F.leaky_relu(pool.att(both)[..., 0], 0.2).masked_fill(near == 0, -math.inf)
        x, le = score.softmax(1) @ x, pool.gnn_score
        fitness = (
            le.lin3(x) + near @ le.lin1(x) - near.sum(1, keepdim=True) * le.lin2(x)
        ).sigmoid()
        return (x * fitness)[fitness[:, 0].topk(5).indices]

    agree(selecting.ASAPool(D), reference)


def test_sep_g():
    tree = torch.tensor([[0, 0, 1, 1, 2, 2, 3, 3, 4], [0, 0, 0, 0, 1, 1, 1, 1, 2]]).T

    def reference(m, x):
        x = gcn(m.convs[0], torch.cat([x, F.one_hot(A.sum(1).long(), 32)], 1)).relu()
        small, large = (F.one_hot(level).double() for level in tree.T)
        adj, sums = A, [x.sum(0)]
        for conv, s in zip(m.convs[1:], (small, (small.T @ large > 0).double()), strict=True):
            adj = (s.T @ adj @ s > 0).double().fill_diagonal_(0)
            x = gcn(conv, s.T @ x, adj).relu()
            sums.append(x.sum(0))
        return m.head(torch.cat(sums))

    agree(sep.SEPG(D, D, 3, 0.5), reference, tree)


def test_diffpool():
    def sage(net, x, adj):
        outs = [x]
        for lin, norm in zip(net.lins, net.norms, strict=True):
            both = torch.cat([outs[-1], F.normalize(adj, p=1) @ outs[-1]], 1)
            outs.append(norm(F.normalize(lin(both)).relu()))
        return torch.cat(outs[1:], 1)

    def reference(m, x):
        adj, maxima, loss = A, [], 0
        for embed, (net, lin) in zip(m.embed, m.assign, strict=False):
            maxima.append((z := sage(embed, x, adj)).amax(0))
            [x], [coarse], link, entropy = dense_diff_pool(
                z, adj, lin(sage(net, x, adj)), normalize=False
            )
            adj, loss = coarse, loss + link / len(adj) + entropy
        logits = m.head(torch.cat([*maxima, sage(m.embed[-1], x, adj).amax(0)]))
        return torch.cat([logits, loss[None]])

    model = diffpool.DiffPool(D, D, 3, [4, 2], num_layers=2)
    agree(model, reference, pick=lambda out: torch.cat([out[0][0], out[1]]))


def test_enahpool():
    def distant(net, x):
        hops = torch.from_numpy(nx.floyd_warshall_numpy(nx.from_numpy_array(A.numpy())))
        outs = [net.lins[0](x)]
        for h in (1, 2):
            adj = A.matrix_power(h) * (hops == h) + EYE
            outs.append(net.lins[h](adj / torch.outer(adj.sum(1), adj.sum(1)).sqrt() @ x))
        return net.out(torch.cat(outs, 1).relu())

    def reference(m, x):
        z, soft = distant(m.embed, x), distant(m.assign, x).softmax(1)
        name = soft.argmax(1)
        same, s = (name[:, None] == name).double(), F.one_hot(name, 3) + soft - soft.detach()
        node, to, by = (scorer(z).exp() for scorer in m.scorers)
        edge = A * to * by.T
        adj = s.T @ (edge / (same @ edge @ same + (A == 0))) @ s
        return torch.cat([(s.T @ (node / (same @ node) * z)).flatten(), adj.flatten()])

    level = enahpool.ENAHLevel(D, D, 3, hops=2, edges=True)
    agree(level, reference, pick=lambda out: torch.cat([out.x.flatten(), out.weight]))


def test_gmt():
    def block(m, query, both):
        z = m.norms[0](m.query(query) + attend(m.query(query), *both.chunk(2, 1), 3))
        return m.norms[1](z + m.feed(z).relu())

    def reference(m, x):
        first = gcn(m.convs[0], x).relu()
        x = torch.cat([first, gcn(m.convs[1], first).relu()], 1)
        z = block(m.blocks[0], m.seeds, gcn(m.of_nodes, x))
        z = block(m.blocks[1], z, m.of_seeds[0](z))
        return m.head(block(m.blocks[2], m.last_seed, m.of_seeds[1](z)))

    agree(gmt.GMT(D, D, 3, num_layers=2, seeds=4, heads=3), reference)


PARTS = torch.tensor([0, 0, 0, 1, 1, 1, 3, 3, 4])  # The third patch is empty.
MEMBER = ((A + EYE) @ F.one_hot(PARTS).double() > 0).double().T
PATCHES = [row.nonzero()[:, 0] for row in MEMBER]
WALKS = torch.linspace(0, 1, 2 * N, dtype=torch.float64).view(N, 2)


@pytest.mark.parametrize("binary", [False, True])
def test_cluster_gt(binary):
    def reference(m, x):
        h = m.gin((A + EYE) @ torch.cat([x, WALKS], 1))
        shared, outs = MEMBER @ MEMBER.T, []
        near = (
            shared.sign() if binary else shared / torch.outer(shared.sum(1), shared.sum(1)).sqrt()
        )
        used = [(i, nodes) for i, nodes in enumerate(PATCHES) if len(nodes)]
        for i, own in used:
            q, q2 = (1 + F.elu(g(f(h[own]).sum(0))) for f, g in zip(m.inner, m.outer, strict=True))
            top = bottom = 0
            for j, nodes in used:
                key = m.key(h[nodes])
                weight = near[i, j] * (q @ (1 + F.elu(key.mean(0)))) * ((1 + F.elu(key)) @ q2)
                top, bottom = top + weight @ m.value(h[nodes]), bottom + weight.sum()
            outs.append(torch.cat([top / (bottom + 1e-6), h[own].mean(0)]))
        return m.head(torch.stack(outs).mean(0))

    agree(patches.ClusterGT(D, D, 3, 5, 2, binary=binary), reference, PARTS[:, None], WALKS)


def test_graph_mlp_mixer():
    def reference(m, x):
        inside, sizes = MEMBER[..., None], MEMBER.sum(1, keepdim=True).clamp_min(1)
        copies = (x + m.of_walks(WALKS)).expand(5, -1, -1)
        for depth, conv in enumerate(m.convs):
            if depth:
                copies = copies + m.of_means[0]((copies * inside).sum(1) / sizes)[:, None]
                copies = ((copies * inside).sum(0) / inside.sum(0)).expand(5, -1, -1)
            summed = torch.stack([gine(h, A * row) for h, row in zip(copies, MEMBER, strict=True)])
            copies = conv.out(copies + rows(conv.mlp, (1 + conv.eps) * copies + summed))
        step = F.normalize(MEMBER @ MEMBER.T, p=1)
        returns = torch.stack([step.matrix_power(k).diagonal() for k in (1, 2, 3)], 1)
        z, [mixer] = (copies * inside).sum(1) / sizes + m.of_patch_walks(returns), m.mixers
        z = z + mixer.tokens(mixer.norms[0](z).T).T
        z = z + mixer.channels(mixer.norms[1](z))
        return m.head(m.norm(z)[[0, 1, 3, 4]].mean(0, keepdim=True))

    model = patches.GraphMLPMixer(D, D, 3, 2, 1, patches=5, steps=2, patch_steps=3)
    agree(model, reference, PARTS[:, None], WALKS)


def test_gknn_answers_by_the_graphlet_kernel_and_learns_by_edits(monkeypatch):
    model, counts = gknn.GKNN(D, 3, num_layers=1, masks=4).double(), torch.rand(N, 21).double()
    model.logits.data = torch.randn(4, 15).double() + 0.5
    flips, edges = torch.tensor([[0], [7], [14], [3]]), list(combinations(range(6), 2))
    monkeypatch.setattr(torch.Tensor, "multinomial", lambda odds, count: flips)

    def responses(present):
        found = torch.zeros(4, 21).double()
        for row, mask in zip(found, present, strict=True):
            graph = nx.Graph([edge for edge, bit in zip(edges, mask, strict=True) if bit])
            for nodes in combinations(graph, 5):
                bits = [graph.has_edge(*pair) for pair in combinations(nodes, 2)]
                row += model.shapes[sum(bit << at for at, bit in enumerate(bits))]
        return F.cosine_similarity(counts[:, None], found, 2)

    present = model.logits.detach() > 0
    other = present ^ F.one_hot(flips[:, 0], 15).bool()
    r = responses(present).requires_grad_()
    shares = (r * model.scale).softmax(1)
    entropies = [-(p * p.log()).sum(-1).mean() for p in (shares, shares.mean(0))]
    expected = model.head((r * model.scale).sum(0)).sum() + entropies[0] - entropies[1]
    [pull] = torch.autograd.grad(expected, r)
    logits, loss = model(Graphs(counts, None, torch.zeros(N, dtype=torch.long), 1), counts)
    torch.testing.assert_close(logits.sum() + loss, expected)
    [grad], chance = torch.autograd.grad(logits.sum() + loss, model.logits), model.logits.sigmoid()
    effect = (pull * (r - responses(other))).sum(0)[:, None]
    torch.testing.assert_close(
        grad, (present.long() - other.long()) * chance * (1 - chance) * effect
    )


def test_hierarchical_sinkhorn():
    def reference(m, x):
        adj, mass, total = A, torch.ones(N).double(), 0
        for level, [conv] in zip(m.levels, m.convs, strict=True):
            h = F.cosine_similarity(x[:, None], level.prototypes, 2) / 0.5
            for _ in range(3):
                h = h.log_softmax(1)
                h = h + 0.3 * (math.log(len(h) / h.size(1)) - h.logsumexp(0))
            s = h.softmax(1)
            x, adj, mass = level.block(level.lin(s.T @ x)[None])[0], s.T @ adj @ s, mass @ s
            x = x + gcn(conv, x, adj).relu()
            total = total + mass @ x
        return total / 2

    agree(HierarchicalSinkhornPooling(D, [4, 2], temperature=0.5), reference)
