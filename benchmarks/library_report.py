"""The tables and the plot of benchmarks/library.py."""

import statistics

from vkkit.plot import style

# The op, and whether it has more than one vector.
GROUPS = {
    "mul_mat_vec, 1 column": ("mul_mat_vec", False),
    "mul_mat_vec_q8, 1 column": ("mul_mat_vec_q8", False),
    "mul_mat_vec, 8 columns": ("mul_mat_vec", True),
    "mul_mat_vec_q8, 8 columns": ("mul_mat_vec_q8", True),
    "mul_mat, 512 columns": ("mul_mat", True),
    "mul_mat_vec_id, 8 of 128": ("mul_mat_vec_id", False),
}
MAIN_LAYERS = ("8B", "MoE")
ROUNDED_NMSE = 1e-6  # a mat-vec's error is far above this if it rounds x to 8 bits, and far below if not


def table(header, lines):
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *lines])


def times(row, *names):
    return ["" if name not in row else f"{row[name]:,.{int(row[name] < 100)}f}" for name in names]


def errors(row, *names):
    return ["" if name not in row else f"{row[name]:.1e}" for name in names]


def speedup(row, peer="ggml"):
    return row[f"{peer}_us"] / row["us"] if f"{peer}_us" in row else None


def ratio(value):
    return "" if value is None else f"{value:.2f}x"


def grouped(rows):
    for title, (op, several) in GROUPS.items():
        if found := [row for row in rows if row["op"] == op and (row["n"] > 1) == several]:
            yield title, found


def matched(rows):
    """The mat-vec rows that round x to 8 bits just where ggml does."""

    def rounds(row):
        return row.get("ggml_nmse", 0) > ROUNDED_NMSE

    return [
        row | {"op": "mul_mat_vec"} if row["op"] == "mul_mat_vec_q8" else row
        for row in rows
        if row["op"] not in ("mul_mat_vec", "mul_mat_vec_q8") or rounds(row) == row["op"].endswith("q8")
    ]


def products(rows):
    header = ["Op", "Weights", "Plain", "Tuned", "Cold", "ggml", "Speed-up", "NMSE", "ggml's NMSE"]
    lines = [
        [
            title,
            row["dtype"] + " (plain)" * (not row["tuned"]),
            *times(row, "plain_us", "us", "cold_us", "ggml_us"),
            ratio(speedup(row)),
            *errors(row, "nmse", "ggml_nmse"),
        ]
        for title, _, found in grouped(rows)
        for row in found
        if row["layer"] in MAIN_LAYERS
    ]
    return table(header, lines)


def other_layers(rows):
    layers = list(dict.fromkeys(row["layer"] for row in rows if row["layer"] not in ("", *MAIN_LAYERS)))
    lines = {}
    for title, _, found in grouped(rows):
        for row in found:
            if row["layer"] in layers:
                warm, cold = times(row, "us", "cold_us")
                cell = f"{warm} ({cold}), {ratio(speedup(row))}".rstrip(", ")
                lines.setdefault((title, row["dtype"]), []).append(cell)
    return table(["Op", "Weights", *layers], [[*key, *cells] for key, cells in lines.items()])


def means(rows):
    """Geometric, over the four quantized types."""
    layers = list(dict.fromkeys(row["layer"] for row in rows if row["layer"] not in ("", "MoE")))
    lines = []
    rows = [row for row in rows if row["layer"] in layers]
    in_f32 = grouped([row for row in rows if row["op"] == "mul_mat_vec"])
    in_f32 = [(f"{title}, all in f32", *rest) for title, *rest in in_f32]
    for title, found in [*grouped(matched(rows)), *in_f32]:
        each = [[speedup(r) for r in found if r["layer"] == name and r["dtype"] != "f16"] for name in layers]
        cells = [
            ratio(statistics.geometric_mean(ratios)) if ratios and all(ratios) else "" for ratios in each
        ]
        lines.append([title, *cells])
    return table(["Op", *layers], lines)


def streaming(rows, copy):
    lines = [
        [row["op"], *times(row, "plain_us", "us"), f"{row['gb_per_s'] / copy:.1%}", *times(row, "ggml_us")]
        for row in rows
        if not row["layer"]
    ]
    return table(["Op", "Plain", "Tuned", "Of copy bandwidth", "ggml"], lines)


def pytorch(rows):
    lines = [
        [
            row["op"] + f", {row['layer']}, n={row['n']}" * bool(row["layer"]),
            *times(row, "us", "pytorch_us"),
            ratio(speedup(row, "pytorch")),
            *errors(row, "nmse", "pytorch_nmse"),
        ]
        for row in rows
        if "pytorch_us" in row
    ]
    return table(["Op", "Tuned", "PyTorch", "Speed-up", "NMSE", "PyTorch's NMSE"], lines)


def figure(results):
    """Against ggml if it ran, and otherwise against the plain shaders."""
    peer = "ggml" if any("ggml_us" in row for row in results["rows"]) else "plain"
    groups = list(grouped([row for row in matched(results["rows"]) if speedup(row, peer)]))
    footer = (
        f"{results['device']} ({results['driver']}), weights warm in L2, from f32 activations. "
        "A mat-vec rounds x to 8 bits (mul_mat_vec_q8) only where ggml does."
    )
    made = style.new_figure(f"Tuned shaders: speed-up over {peer}", footer, 12, 4)
    if not groups:
        return made
    types = [list(dict.fromkeys(row["dtype"] for row in found)) for _, found in groups]
    panels = made.subplots(
        1, len(groups), sharey=True, squeeze=False, width_ratios=[len(t) + 1.5 for t in types]
    )[0]
    for axes, names, (title, found) in zip(panels, types, groups, strict=True):
        layers = list(dict.fromkeys(row["layer"] for row in found))
        for i, layer in enumerate(layers):
            rows = [row for row in found if row["layer"] == layer]
            places = [names.index(row["dtype"]) + (i - (len(layers) - 1) / 2) * 0.2 for row in rows]
            label = f"{layer}: {rows[0]['m']} x {rows[0]['k']}"
            axes.bar(places, [speedup(row, peer) for row in rows], 0.19, color=style.SERIES[i], label=label)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(xticks=range(len(names)), xticklabels=names, xlim=(-0.6, len(names) - 0.4))
        axes.set_title(title.replace(", ", "\n"), fontsize=9)
        style.tidy(axes, "", f"{peer}'s time / ours" if axes is panels[0] else "")
    style.legend(panels[0], loc="upper left")
    return made


def write(results, folder):
    rows, copy = results["rows"], results["copy_gb_per_s"]
    parts = [
        f"{results['device']}, {results['driver']}, PyTorch {results['pytorch']}. "
        f"Copy bandwidth {copy:,.0f} GB/s. Times are in µs.\n",
        means(rows),
        products(rows),
        other_layers(rows),
        streaming(rows, copy),
        pytorch(rows),
    ]
    (folder / "speed.md").write_text("\n".join(parts), encoding="utf-8")
    figure(results).savefig(folder / "speed.png", dpi=110)
