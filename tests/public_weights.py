"""Small random generators in the public layouts, each with a forward pass on its own raw keys.

These follow the makers' model definitions, and share no code with ours.
"""

import torch
import torch.nn.functional as F

WIDTHS = (32, 16, 8)


def r(*shape):
    return torch.randn(shape) * 0.3


def positive(*shape):
    return torch.rand(shape) + 0.5


def up(x):
    return x.repeat_interleave(2, 2).repeat_interleave(2, 3)


def norm(x, mean, var, eps, gain, bias):
    def planes(v):
        return v.view(-1, x.shape[1], 1, 1)

    return (x - planes(mean)) / (planes(var) + eps).sqrt() * planes(gain) + planes(bias)


def spectral(w, u):
    v = F.normalize(u @ w.flatten(1))
    return w / (F.normalize(v @ w.flatten(1).T) @ w.flatten(1) @ v.T).item()


def attend(x, conv, gain):
    query = conv("theta", x).flatten(2)
    key, value = (F.max_pool2d(conv(name, x), 2).flatten(2) for name in ("phi", "g"))
    weights = torch.einsum("ncq,nck->nqk", query, key).softmax(2)
    return x + gain * conv(
        "o", torch.einsum("nqk,nck->ncq", weights, value).reshape(len(x), -1, *x.shape[2:])
    )


def block_shapes(a, b, names):
    return zip(names, ((b, a, 3, 3), (b, b, 3, 3), (b, a, 1, 1)), strict=True)


def attention_shapes(c, out):
    return {
        "theta": (c // 8, c, 1, 1),
        "phi": (c // 8, c, 1, 1),
        "g": (c // 2, c, 1, 1),
        out: (c, c // 2, 1, 1),
    }.items()


def chainer_sngan(classes=5):
    w = {"l1/W": r(16 * 32, 6), "l1/b": r(16 * 32), "l4/W": r(3, 8, 3, 3) / 9, "l4/b": r(3)}
    w |= {
        "b4/gamma": positive(8),
        "b4/beta": r(8),
        "b4/avg_mean": r(8),
        "b4/avg_var": 20 * positive(8),
        "b4/N": torch.tensor(0),
    }
    for i, (a, b) in ((2, WIDTHS[:2]), (3, WIDTHS[1:])):
        for name, shape in block_shapes(a, b, ("c1", "c2", "c_sc")):
            w |= {f"block{i}/{name}/W": r(*shape) / 3, f"block{i}/{name}/b": r(b)}
        for at, c in ((f"block{i}/b1", a), (f"block{i}/b2", b)):
            w |= {f"{at}/gammas/W": positive(classes, c), f"{at}/betas/W": r(classes, c)}
            w |= {f"{at}/avg_mean": r(c), f"{at}/avg_var": positive(c), f"{at}/N": torch.tensor(0)}
    return w


def run_chainer_sngan(w, z, label):
    def conv(at, x):
        return F.conv2d(x, w[f"{at}/W"], w[f"{at}/b"], padding="same")

    def bn(at, x):
        gain, bias = w[f"{at}/gammas/W"][label or 0], w[f"{at}/betas/W"][label or 0]
        if label is None:
            gain, bias = torch.ones_like(gain), torch.zeros_like(bias)
        return norm(x, w[f"{at}/avg_mean"], w[f"{at}/avg_var"], 2e-5, gain, bias).relu()

    x = F.linear(z, w["l1/W"], w["l1/b"]).view(len(z), -1, 4, 4)
    for at in ("block2", "block3"):
        x = conv(f"{at}/c2", bn(f"{at}/b2", conv(f"{at}/c1", up(bn(f"{at}/b1", x))))) + conv(
            f"{at}/c_sc", up(x)
        )
    return conv(
        "l4", norm(x, w["b4/avg_mean"], w["b4/avg_var"], 2e-5, w["b4/gamma"], w["b4/beta"]).relu()
    ).tanh()


def chainer_biggan():
    w = {"linear/W": r(7, 5), "attention/gamma/W": torch.tensor(0.7)}

    def layer(at, shape, bias=True):
        w.update(
            {f"{at}/W": r(*shape), f"{at}/u": r(1, shape[0])}
            | ({f"{at}/b": r(shape[0])} if bias else {})
        )

    layer("G_linear", (16 * 32, 2))
    layer("conv_2d", (3, 8, 3, 3))
    for name, shape in attention_shapes(16, "o_conv"):
        layer(f"attention/{name}", shape, bias=False)
    for block, (a, b) in (("GBlock", WIDTHS[:2]), ("GBlock_1", WIDTHS[1:])):
        for name, shape in block_shapes(a, b, ("conv0", "conv1", "conv_sc")):
            layer(f"{block}/{name}", shape)
        for at, c in ((f"{block}/HyperBN", a), (f"{block}/HyperBN_1", b)):
            layer(f"{at}/linear_gamma", (c, 9), bias=False)
            layer(f"{at}/linear_beta", (c, 9), bias=False)
            w |= {f"{at}/avg_mean": r(c), f"{at}/avg_var": positive(c) / 9}
    head = {"gamma": positive(8), "beta": r(8), "avg_mean": r(8), "avg_var": positive(8)}
    return w | {f"ScaledCrossReplicaBN/{name}": value for name, value in head.items()}


def run_chainer_biggan(w, z, label):
    def weight(at):
        return spectral(w[f"{at}/W"], w[f"{at}/u"])

    def conv(at, x):
        return F.conv2d(x, weight(at), w.get(f"{at}/b"), padding="same")

    def bn(at, x, v):
        gain, bias = 1 + v @ weight(f"{at}/linear_gamma").T, v @ weight(f"{at}/linear_beta").T
        return norm(x, w[f"{at}/avg_mean"], w[f"{at}/avg_var"], 2e-5, gain, bias).relu()

    c = w["linear/W"][:, label].expand(len(z), -1)
    x = (
        F.linear(z[:, :2], weight("G_linear"), w["G_linear/b"])
        .view(len(z), 4, 4, -1)
        .permute(0, 3, 1, 2)
    )
    for at, chunk in (("GBlock", z[:, 2:4]), ("GBlock_1", z[:, 4:])):
        v = torch.cat([chunk, c], 1)
        h = conv(f"{at}/conv0", up(bn(f"{at}/HyperBN", x, v)))
        x = conv(f"{at}/conv1", bn(f"{at}/HyperBN_1", h, v)) + conv(f"{at}/conv_sc", up(x))
        if at == "GBlock":
            x = attend(
                x,
                lambda n, y: conv(f"attention/{'o_conv' if n == 'o' else n}", y),
                w["attention/gamma/W"],
            )
    mean, var, gain, bias = (
        w[f"ScaledCrossReplicaBN/{n}"] for n in ("avg_mean", "avg_var", "gamma", "beta")
    )
    return conv("conv_2d", norm(x, mean, var, 2e-5, gain, bias).relu()).tanh()


def ajbrock():
    w = {"shared.weight": r(5, 7), "blocks.0.1.gamma": torch.tensor(0.7)}

    def layer(at, shape, bias=True):
        w.update(
            {f"{at}.weight": r(*shape), f"{at}.u0": r(1, shape[0]), f"{at}.sv0": torch.ones(1)}
        )
        w.update({f"{at}.bias": r(shape[0])} if bias else {})

    layer("linear", (16 * 32, 2))
    layer("output_layer.2", (3, 8, 3, 3))
    for name, shape in attention_shapes(16, "o"):
        layer(f"blocks.0.1.{name}", shape, bias=False)
    for i, (a, b) in enumerate((WIDTHS[:2], WIDTHS[1:])):
        for name, shape in block_shapes(a, b, ("conv1", "conv2", "conv_sc")):
            layer(f"blocks.{i}.0.{name}", shape)
        for at, c in ((f"blocks.{i}.0.bn1", a), (f"blocks.{i}.0.bn2", b)):
            layer(f"{at}.gain", (c, 9), bias=False)
            layer(f"{at}.bias", (c, 9), bias=False)
            w |= {f"{at}.stored_mean": r(c), f"{at}.stored_var": positive(c) / 99}
    head = {"gain": positive(8), "bias": r(8), "stored_mean": r(8), "stored_var": 99 * positive(8)}
    return w | {f"output_layer.0.{name}": value for name, value in head.items()}


def run_ajbrock(w, z, label):
    def weight(at):
        return spectral(w[f"{at}.weight"], w[f"{at}.u0"])

    def conv(at, x):
        return F.conv2d(x, weight(at), w.get(f"{at}.bias"), padding="same")

    def bn(at, x, v):
        gain, bias = 1 + v @ weight(f"{at}.gain").T, v @ weight(f"{at}.bias").T
        return norm(x, w[f"{at}.stored_mean"], w[f"{at}.stored_var"], 1e-5, gain, bias).relu()

    c = w["shared.weight"][label].expand(len(z), -1)
    x = F.linear(z[:, :2], weight("linear"), w["linear.bias"]).view(len(z), -1, 4, 4)
    for at, chunk in (("blocks.0.0", z[:, 2:4]), ("blocks.1.0", z[:, 4:])):
        v = torch.cat([c, chunk], 1)
        h = conv(f"{at}.conv1", up(bn(f"{at}.bn1", x, v)))
        x = conv(f"{at}.conv2", bn(f"{at}.bn2", h, v)) + conv(f"{at}.conv_sc", up(x))
        if at == "blocks.0.0":
            x = attend(x, lambda n, y: conv(f"blocks.0.1.{n}", y), w["blocks.0.1.gamma"])
    mean, var, gain, bias = (
        w[f"output_layer.0.{n}"] for n in ("stored_mean", "stored_var", "gain", "bias")
    )
    return conv("output_layer.2", norm(x, mean, var, 1e-5, gain, bias).relu()).tanh()
