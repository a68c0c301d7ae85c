"""The search's strength and speed, and the price of a proof."""

import time

import numpy as np
import torch
from problems import noisy, psnr, read_clean_images, seconds
from scipy.sparse.linalg import LinearOperator, svds

import wellposed as wp

PSF = wp.gaussian_psf(1.3, 11)
BLUR = wp.Blur(PSF, (256, 256), "periodic")


def crops(folder, count):
    """Squares of 256², spread over a folder's images."""
    images = read_clean_images(folder)
    squares = [
        x[r : r + 256, c : c + 256] for x in images for r in (40, 400) for c in (40, 500, 900)
    ]
    squares = [square for square in squares if square.shape == (256, 256)]
    return np.stack(squares[:: len(squares) // count][:count])


def true_gain(method):
    A = method.operator
    y = torch.zeros(A.data_shape, dtype=torch.float64, requires_grad=True)
    x = method(y)

    def transposed(u):
        u = torch.tensor(u).view_as(x)
        return torch.autograd.grad(x, y, u, retain_graph=True)[0].numpy().ravel()

    def forward(v):
        return method(v.reshape(A.data_shape)).ravel()

    matrix = LinearOperator((x.numel(), y.numel()), forward, transposed, dtype=float)
    return A.norm * svds(matrix, 1, tol=1e-3, return_singular_vectors=False)[0]


def linear_gains(data):
    images = crops(data / "photos/gopro/test", 2)
    beam = wp.ParallelBeam((256, 256), np.arange(0, 180, 2), 363)
    tikhonov = wp.Tikhonov(BLUR, 0.0064)
    for name, method, noise in [("Tikhonov", tikhonov, 0.01), ("FBP", wp.FBP(beam), 1)]:
        true = tikhonov.certificate.gain if method is tikhonov else true_gain(method)
        yield f"{name}: true gain {true:.3f}, proved {method.certificate.gain:.3f}"
        for kind, function in [("gradients", method), ("black box", lambda y, f=method: f(y))]:
            audit = wp.audit(function, method.operator, images, noise=noise)
            yield f"  {kind}: {audit.gain.worst / true:.2%} in {audit.calls} calls"


def capped_deblurring(data):
    for folder in ("gopro/test", "bsd68"):
        images = crops(data / "photos" / folder, 16)
        y = noisy(BLUR(images), 0.01)
        for gain in (2, 4, 10, None):
            result = wp.deblur(y, PSF, boundary="periodic", max_gain=gain)
            ours = np.mean(list(map(psnr, result.image, images, strict=True)))
            line = f"{folder}, proved gain {result.certificate.gain:.3g}: {ours:.2f} dB"
            if gain:
                peer = np.mean(
                    list(map(psnr, wp.Tikhonov(BLUR, 1 / (2 * gain) ** 2)(y), images, strict=True))
                )
                line += f", Tikhonov {peer:.2f} dB, {ours - peer:+.2f}"
            yield line


def small_cnn(images, A=BLUR, noise=0):
    """A residual network, briefly trained to undo A."""
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(1, 24, 5, padding=2), torch.nn.ReLU()]
    for _ in range(3):
        layers += [torch.nn.Conv2d(24, 24, 3, padding=1), torch.nn.ReLU()]
    body = torch.nn.Sequential(*layers, torch.nn.Conv2d(24, 1, 3, padding=1))

    class Residual(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = body

        def forward(self, y):
            return y + self.body(y - 0.5)

    net = Residual()
    optimizer, blurred = torch.optim.Adam(net.parameters(), 2e-3), A(images)
    for _ in range(400):
        r, c = torch.randint(256 - 32, (2,))
        optimizer.zero_grad()
        patch = np.s_[..., r : r + 32, c : c + 32]
        y = blurred[patch] + noise * torch.randn_like(blurred[patch])
        (net(y) - images[patch]).square().mean().backward()
        optimizer.step()
    return net.requires_grad_(False)


def black_boxes(data):
    """Trained ReLU networks, with and without their gradients."""
    training = torch.from_numpy(crops(data / "photos/gopro/train", 8))[:, None]
    images = crops(data / "photos/gopro/test", 4)[:, None, 96:160, 96:160]
    blur, identity = wp.Blur(PSF, (64, 64), "periodic"), wp.Identity((64, 64))
    for name, network, A, noise in [
        ("a denoiser", small_cnn(training, wp.Identity((256, 256)), 0.1), identity, 0.1),
        ("a deblurrer", small_cnn(training), blur, 0.01),
        ("nn-blur", wp.load("nn-blur", blur), blur, 0.01),
        ("stnn-blur", wp.load("stnn-blur", blur), blur, 0.01),
    ]:
        seen = wp.audit(network, A, images, noise=noise).gain.worst
        hidden = wp.audit(lambda y, f=network: f(torch.tensor(y)).numpy(), A, images, noise=noise)
        yield f"{name}: {hidden.gain.worst:.3g} of {seen:.3g}, in {hidden.calls} calls"


def projected_ascent(net, y, budget, rate, steps=100):
    """The best gain of plain projected gradient ascent, with steps of rate·budget."""

    def scaled(e, length):
        return e * length / e.norm(dim=(2, 3), keepdim=True)

    x, best = net(y), 0
    e = scaled(torch.randn(y.shape, generator=torch.Generator().manual_seed(0)), budget)
    for _ in range(steps):
        change = (net(y + e.requires_grad_()) - x).norm(dim=(2, 3))
        best = max(best, change.max().item() / budget)
        e = scaled(
            e.detach() + scaled(torch.autograd.grad(change.sum(), e)[0], rate * budget), budget
        )
    return best


def audit_speed(data):
    images = crops(data / "photos/gopro/test", 8)
    tikhonov = wp.Tikhonov(BLUR, 0.0064)
    once = seconds(lambda: wp.audit(tikhonov, BLUR, images, noise=0.01), 2)
    yield f"Tikhonov, 8 images: {once:.2f} s"

    y = noisy(BLUR(images), 0.01)
    for name in ("convex", "sharp"):
        method = wp.deblur(y[0], PSF, boundary="periodic", method=name).method
        once, start = seconds(lambda f=method: f(y), 1), time.perf_counter()
        audit = wp.audit(method, BLUR, images, noise=0.01)
        took = time.perf_counter() - start
        yield f"{name}, 8 images: {took:.1f} s, {took / once:.1f} reconstructions; {audit.gain}"
        yield f"  floor {audit.floor}; {audit.sizes}"
        yield f"  {audit.psnr:.2f} dB, C {audit.stability_constant:.2f}"

    net = small_cnn(torch.from_numpy(crops(data / "photos/gopro/train", 8))[:, None])
    for count in (1, 4):
        x, found = torch.from_numpy(images[:count, None]), []
        ours = seconds(
            lambda x=x, f=found: f.append(wp.audit(net, BLUR, x, noise=0.01).gain.worst), 0
        )
        yield f"CNN, {count} of 256²: the whole audit finds {found[0]:.3f} in {ours:.1f} s"
        for rate in (0.25, 4):
            peer = seconds(
                lambda x=x, r=rate, f=found: f.append(projected_ascent(net, BLUR(x), 2.56, r)), 0
            )
            yield f"  100 steps of ascent at rate {rate}: {found[-1]:.3f} in {peer:.1f} s"
