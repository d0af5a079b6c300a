"""Tables in Markdown, and a chart in SVG."""

from statistics import median

MAX_WAITING_CORES = 0.1
TITLES = {
    "kinesis": "Kinesis to Kafka, full pages",
    "small-pages": "Kinesis to Kafka, 200-record pages",
    "kafka": "Kafka to Kafka",
    "window": "Keyed one-minute count, from Kafka",
}


def spread(values, digits=1):
    """The median, then the least and the most."""
    low, middle, high = (f"{pick(values):,.{digits}f}" for pick in (min, median, max))
    return middle if len(values) == 1 else f"{middle} ({low} to {high})"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def throughput_table(workload, results):
    rows = [
        [
            label,
            f"{runs[0].records:,}",
            spread([run.cpu_s for run in runs]),
            spread([run.records / run.wall_s / 1000 for run in runs]),
            spread([run.peak_mib for run in runs], 0),
        ]
        for label, runs in results.items()
    ]
    header = [TITLES.get(workload, workload), "records", "CPU s", "1,000 records/s", "peak MiB"]
    warnings = [
        f"\n{label} used {cores:.2f} cores while it waited to be stopped, so its CPU is too high.\n"
        for label, runs in results.items()
        if (cores := median(run.waiting_cores for run in runs)) > MAX_WAITING_CORES
    ]
    return table(header, rows) + "".join(warnings)


def ratio_table(results, pairs):
    """Each run is compared with the other row's run of the same round."""
    rows = []
    for workload, runs in results.items():
        for label, base in pairs:
            if label in runs and base in runs:
                rounds = list(zip(runs[label], runs[base], strict=True))
                cpu = spread([ours.cpu_s / theirs.cpu_s for ours, theirs in rounds], 2)
                memory = spread([ours.peak_mib / theirs.peak_mib for ours, theirs in rounds], 2)
                rows.append([workload, label, base, cpu, memory])
    return table(["Ratios", "of", "to", "CPU", "peak memory"], rows) if rows else ""


def cost_table(runs_by_job):
    """A line through the median CPU of each job's shortest and longest input."""
    rows = []
    for job, runs in runs_by_job.items():
        short, long = (pick(run.records for run in runs) for pick in (min, max))
        if short < long:
            short_s, long_s = (
                median(run.cpu_s for run in runs if run.records == length)
                for length in (short, long)
            )
            each_s = (long_s - short_s) / (long - short)
            start_s = short_s - short * each_s
            rows.append([job, f"{short:,} and {long:,}", f"{start_s:.1f}", f"{each_s * 1e6:.1f}"])
    return table(["Costs", "records", "CPU s to start", "CPU µs a record"], rows) if rows else ""


def chart(results):
    """Median CPU seconds, with each workload on a scale of its own."""
    shapes, y = [], 8
    for workload, title in TITLES.items():
        if workload not in results:
            continue
        costs = {
            label: median(run.cpu_s for run in runs) for label, runs in results[workload].items()
        }
        records = next(iter(results[workload].values()))[0].records
        y += 24
        heading = f"{title}: CPU seconds for {records:,} records"
        shapes.append(f'<text x="16" y="{y}" font-weight="bold">{heading}</text>')
        for label, cost in sorted(costs.items(), key=lambda item: item[1]):
            y += 22
            width = round(480 * cost / max(costs.values()))
            colour = "#0b7285" if label == "Streamlet" else "#adb5bd"
            shapes += [
                f'<text x="112" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="120" y="{y - 13}" width="{width}" height="16" fill="{colour}"/>',
                f'<text x="{126 + width}" y="{y}">{cost:.1f}</text>',
            ]
        y += 10
    frame = f'width="670" height="{y + 8}" font-family="sans-serif" font-size="13"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *shapes, "</svg>\n"]
    )
