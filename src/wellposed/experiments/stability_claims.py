"""What section 6 of Evangelista et al. 2023 claims, as tests on an experiment's figures."""

from collections.abc import Iterator
from typing import Any

Figures = dict[str, dict[str, Any]]  # by method
Claims = Iterator[tuple[str, bool]]
PAIRS = (("NN", "StNN"), ("ReNN", "StReNN"))


def _columns(
    f: Figures,
) -> tuple[dict[str, float], dict[str, float], dict[str, dict[float, float]]]:
    """Accuracy, the largest C, and the error at each δ."""
    return (
        {name: row["accuracy"] for name, row in f.items()},
        {name: max(row["constants"]) for name, row in f.items()},
        {name: dict(row["errors"]) for name, row in f.items()},
    )


def _in_general(f: Figures) -> Claims:
    yield (
        "a network's error is at most its teacher's plus Δ (Corollary 3.1)",
        all(
            1 / r["accuracy"] <= 1.0001 * (r["teacher_error"] + r["distances"][0])
            for r in f.values()
        ),
    )
    yield (
        "what is stable under random noise is stable under the worst noise found, as C is defined",
        all(row["worst_constant"] < 1 for row in f.values() if row["constants"][0] < 1),
    )


def _a(f: Figures) -> Claims:
    accuracy, C, error = _columns(f)
    best = max(accuracy[name] for name in ("NN", "StNN", "ReNN", "StReNN", "IS"))
    stabilized = ("StNN", "StReNN")
    yield "NN is within 5% of the paper's most accurate method", accuracy["NN"] >= 0.95 * best
    yield "NN is unstable", C["NN"] > 1
    yield "ReNN has a lower C than NN", C["ReNN"] < C["NN"]
    yield "StNN and StReNN are stable", all(C[name] < 1 for name in stabilized)
    yield (
        "they lose at most a quarter of NN's accuracy",
        all(accuracy[name] >= 0.75 * accuracy["NN"] for name in stabilized),
    )
    yield "they are more accurate than IS", all(accuracy[n] > accuracy["IS"] for n in stabilized)
    yield (
        "they have the lower error at δ = 0.105",
        all(error[b][0.105] < error[a][0.105] for a, b in PAIRS),
    )
    yield from _in_general(f)


def _b(f: Figures) -> Claims:
    accuracy, C, error = _columns(f)
    yield "all four networks are stable", all(C[name] < 1 for pair in PAIRS for name in pair)
    yield "a stabilizer lowers C", all(C[b] < C[a] for a, b in PAIRS)
    yield "a stabilizer costs accuracy", all(accuracy[b] < accuracy[a] for a, b in PAIRS)
    yield (
        "the errors of NN and ReNN rise by under a quarter up to the injected noise",
        all(error[a][0.025] < 1.25 * error[a][0] for a, _ in PAIRS),
    )
    yield (
        "at δ = 0.105 they have passed the stabilized ones",
        all(error[a][0.105] > error[b][0.105] for a, b in PAIRS),
    )
    yield from _in_general(f)


def _c(f: Figures) -> Claims:
    accuracy, C, _ = _columns(f)
    for name in ("ReNN", "StReNN"):
        yield (
            f"{name}'s accuracy is within 10% of IS's",
            abs(accuracy[name] / accuracy["IS"] - 1) < 0.1,
        )
    yield "ReNN's C is within 0.1 of IS's", abs(C["ReNN"] - C["IS"]) < 0.1
    yield "StReNN is more stable than IS", C["StReNN"] < C["IS"]
    yield from _in_general(f)


CLAIMS = {"a": _a, "b": _b, "c": _c}
