"""The tables of benchmarks/library.py."""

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


def table(header, lines):
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *lines])


def times(row, *names):
    return ["" if name not in row else f"{row[name]:,.{int(row[name] < 100)}f}" for name in names]


def errors(row, *names):
    return ["" if name not in row else f"{row[name]:.1e}" for name in names]


def grouped(rows):
    for title, (op, several) in GROUPS.items():
        if found := [row for row in rows if row["op"] == op and (row["n"] > 1) == several]:
            yield title, found


def products(rows):
    """Each layer's times as cold (warm), and for the main layers the plain op's time and the error too."""
    layers = list(dict.fromkeys(row["layer"] for row in rows if row["layer"] not in ("", *MAIN_LAYERS)))
    lines = {}
    for title, found in grouped(rows):
        for row in found:
            line = lines.setdefault(
                (title, row["dtype"]), dict.fromkeys(["8B", *layers, "Plain", "NMSE"], "")
            )
            main = row["layer"] in MAIN_LAYERS
            line["8B" if main else row["layer"]] = "{} ({})".format(*times(row, "cold_us", "us"))
            if main:
                line["Plain"], line["NMSE"] = *times(row, "plain_us"), *errors(row, "nmse")
    header = ["Op", "Weights", "8B", *layers, "Plain, 8B, warm", "NMSE"]
    return table(header, [[*key, *line.values()] for key, line in lines.items()])


def streaming(rows, copy):
    lines = [
        [row["op"], *times(row, "plain_us", "us"), f"{row['gb_per_s'] / copy:.1%}"]
        for row in rows
        if not row["layer"]
    ]
    return table(["Op", "Plain", "Tuned", "Of copy bandwidth"], lines)


def pytorch(rows):
    lines = [
        [
            row["op"] + f", {row['layer']}, n={row['n']}" * bool(row["layer"]),
            *times(row, "us", "pytorch_us"),
            f"{row['pytorch_us'] / row['us']:.2f}x",
            *errors(row, "nmse", "pytorch_nmse"),
        ]
        for row in rows
        if "pytorch_us" in row
    ]
    return table(["Op", "Tuned", "PyTorch", "Speed-up", "NMSE", "PyTorch's NMSE"], lines)


def write(results, folder):
    rows, copy = results["rows"], results["copy_gb_per_s"]
    parts = [
        f"{results['device']}, {results['driver']}, PyTorch {results['pytorch']}. "
        f"Copy bandwidth {copy:,.0f} GB/s. Times are in µs.\n",
        products(rows),
        streaming(rows, copy),
        pytorch(rows),
    ]
    (folder / "speed.md").write_text("\n".join(parts), encoding="utf-8")
