"""The figures that Lin et al. print, slips included. None of them was measured here."""

from coevo_jax.reports.tables import Published

Figures = dict[str, Published]

SAMPLES = 3000
SEARCHED = "florence2-large"
TRANSFER_JUDGES = ("ofa-large", "unifiedio2-large")
SOURCE_NOTE = (
    f"The paper's figures are as Lin et al. print them, for {SAMPLES:,} CrossVLAD images searched "
    "on Florence-2-large, without intervals. They were not measured here."
)
TRANSFER_NOTE = (
    "Our rows for other judges are transfer: the searched model's images, judged by another. The paper says the same "
    "of its own, yet prints more for UnifiedIO-2 than for Florence-2, so those may have been searched on that model."
)


def _figures(line: str, measures: str = "ic od rc ol average ctsr4 ctsr3") -> Figures:
    """A row in the paper's order of columns. A star marks a slip."""
    pairs = zip(measures.split(), line.split(), strict=True)
    figures = {measure: Published(float(text.rstrip("*")), text.endswith("*")) for measure, text in pairs}
    return figures | {"all_tasks": figures["ctsr4"]}


_COEVO = _figures("0.707 0.611 0.846 0.628 0.698 0.443 0.623")
_PGD = _figures("0.625 0.343 0.776 0.431 0.544 0.246 0.385")

TABLE_I = {
    SEARCHED: {
        "no attack": _figures("0.002 0.001 0.005 0.009 0.004 0 0"),
        "Mix.Attack": _figures("0.126 0.073 0.098 0.547 0.211 0.067 0.083"),
        "MF-it": _figures("0.320 0.184 0.277 0.387 0.292 0.139 0.205"),
        "MF-ii": _figures("0.571 0.332 0.501 0.462 0.466 0.264 0.338"),
        "Attack-Bard": _figures("0.935 0.241 0.346 0.296 0.308* 0.213 0.310"),
        "CRAFT": _figures("0.530 0.491 0.655 0.633 0.577 0.355 0.503"),
        "CoEvoAttack": _COEVO,
    },
    "ofa-large": {
        "no attack": _figures("0.005 0.007 0.003 0.026 0.010 0 0.001"),
        "Mix.Attack": _figures("0.200 0.101 0.194 0.199 0.174 0.043 0.077"),
        "MF-it": _figures("0.133 0.102 0.129 0.262 0.157 0.027 0.086"),
        "MF-ii": _figures("0.176 0.150 0.154 0.295 0.194 0.067 0.098"),
        "Attack-Bard": _figures("0.508 0.211 0.184 0.101 0.251 0.087 0.106"),
        "CRAFT": _figures("0.445 0.324 0.410 0.552 0.443* 0.204 0.311"),
        "CoEvoAttack": _figures("0.491 0.355 0.462 0.571 0.470 0.224 0.342"),
    },
    "unifiedio2-large": {
        "no attack": _figures("0.002 0.002 0 0.006 0.003 0 0"),
        "Mix.Attack": _figures("0.014 0.005 0.208 0.165 0.098 0.002 0.008"),
        "MF-it": _figures("0.101 0.042 0.279 0.456 0.220 0.017 0.062"),
        "MF-ii": _figures("0.471 0.146 0.323 0.347 0.322 0.090 0.283"),
        "Attack-Bard": _figures("0.934 0.146 0.487 0.278 0.461 0.098 0.386"),
        "CRAFT": _figures("0.571 0.529 0.681 0.782 0.640 0.405 0.577"),
        "CoEvoAttack": _figures("0.689 0.620 0.778 0.832 0.730 0.510 0.689"),
    },
}
TABLE_II = {
    "PGD": _PGD,
    "PGD+Box": _figures("0.601 0.493 0.720 0.493 0.563* 0.311 0.444"),
    "TEXT+EC": _figures("0.609 0.568 0.718 0.709 0.651 0.440 0.588"),
    "IMAGE+EC": _figures("0.620 0.573 0.771 0.648 0.653 0.414 0.585"),
    "EC w/o Box": _figures("0.790 0.531 0.806 0.526 0.685* 0.385 0.556"),
    "CoEvoAttack": _COEVO,
}
TABLE_III = {
    "text 9, image 6": _figures("0.701 0.598 0.844 0.621 0.691 0.432 0.610"),
    "text 9, image 9": _COEVO,
    "text 9, image 12": _figures("0.705 0.599 0.846 0.617 0.692 0.435 0.610"),
    "text 9, image 15": _figures("0.704 0.595 0.849 0.629 0.694 0.437 0.612"),
    "text 6, image 9": _figures("0.709 0.601 0.845 0.621 0.694 0.435 0.614"),
    "text 12, image 9": _figures("0.705 0.600 0.846 0.630 0.695 0.439 0.615"),
    "text 15, image 9": _figures("0.702 0.595 0.842 0.624 0.691 0.429 0.612"),
}
TABLE_IV = {"PGD": _PGD, "LoRA": _figures("0.526 0.574 0.845 0.634 0.645 0.274 0.588"), "CoEvoAttack": _COEVO}
TABLE_V = {
    "DE": _figures("0.794 0.543 0.904 0.531 0.693 0.391 0.561"),
    "PSO": _figures("0.571 0.533 0.687 0.690 0.621 0.411 0.557"),
    "RCGA": _COEVO,
}
TABLE_S1 = {
    label: _figures(line, "ic od rc ol ctsr4")
    for label, line in {
        "TLM-IC": "0.935 0.241 0.346 0.296 0.213",
        "TLM-OD": "0.451 0.827 0.683 0.518 0.316",
        "TLM-RC": "0.523 0.548 0.703 0.724 0.420",
        "TLM-OL": "0.244 0.257 0.277 0.736 0.153",
        "CoEvoAttack": "0.707 0.611 0.846 0.628 0.623*",
    }.items()
}
TABLE_S2 = {
    "4/255": _figures("0.014 0.018 0.026 0.636 0.174 0.008 0.016"),
    "8/255": _figures("0.363 0.357 0.440 0.705 0.467 0.263 0.366"),
    "16/255": _figures("0.630 0.569 0.742 0.673 0.654 0.441 0.591"),
    "32/255": _COEVO,
    "64/255": _figures("0.733 0.601 0.886 0.585 0.701 0.417 0.606"),
}


def slip(label: str, figures: Figures) -> str | None:
    """What is wrong with the row's starred figure, if it has one."""
    if figures["ctsr4"].slip:
        return (
            f"* As printed for {label}; that is its CTSR-3, and its CTSR-4 in Table I is {_COEVO['ctsr4'].value:.1%}."
        )
    if any(figure.slip for figure in figures.values()):
        mean = sum(figures[task].value for task in ("ic", "od", "rc", "ol")) / 4
        return f"* As printed for {label}; the mean of its four tasks is {mean + 1e-9:.1%}."
    return None
