// What a trace says of its element, and the buttons that follow it back through a chain's steps.

export function writtenBy({ element, invocation, step, until }) {
  if (!invocation) return `No invocation wrote ${element}${until ? `, up to and in step ${until}` : ""}`;
  return `${element} was written ${step ? `in step ${step}, ` : ""}by ${invocation}`;
}

/** `path` has the elements from which this one was reached, each as `{ output, at, step }`. */
export function follow(bench, { output, at, step }, path = []) {
  bench.command("study", { study: "trace", output, at, step, path });
}

export function Sources({ bench }) {
  const trace = bench.state["study:trace"];
  if (!bench.isCurrent(trace) || !trace.element) return null;
  const { path, sources } = trace;
  if (!path.length && !sources.length) return null;

  /** The tab Output goes along. */
  function go(element, before) {
    const { output: name, step, at } = element;
    bench.setForms((all) => ({ ...all, output: { name, step, at, chosen_for: trace.serial } }));
    follow(bench, element, before);
  }

  return (
    <div class="vk-row vk-sources" aria-label="Trace through the steps">
      {path.map((element, i) => (
        <>
          <button title="Return to this element" onClick={() => go(element, path.slice(0, i))}>
            {`${element.output}[${element.at.join(", ")}]`}
          </button>
          ←
        </>
      ))}
      <b>{trace.element}</b>
      {sources.length > 0 && "←"}
      {sources.map(({ label, count, bad, ...element }) => (
        <button
          class={bad ? "vk-bad" : ""}
          title={`Follow it back to step ${element.step}. The invocation read ${count} of ${element.output}`}
          onClick={() => go(element, [...path, trace.here])}
        >
          {label}
        </button>
      ))}
    </div>
  );
}
