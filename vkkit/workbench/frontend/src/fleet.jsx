// The tab Fleet: a row for each device, filled as its answer arrives.
import { field } from "./studies.jsx";

const VERBS = { check: "Check", hunt: "Hunt", bench: "Time", compare: "Compare" };

export function Fleet({ bench }) {
  const { state, command, isCurrent } = bench;
  const cases = field(bench, "fleet cases", "all");
  const study = state["study:fleet"];
  const running = state.arriving && state.arriving.ticket !== study?.ticket;
  const [origin, table] = running ? [state.arriving, state.arriving] : [study, study?.table];
  const { error, stopped } = isCurrent(study) ? study : {};
  const start = (verb) => command("study", { study: "fleet", verb, everywhere: cases.value === "all" });
  return (
    <div class="vk-study">
      <div class="vk-row">
        {Object.entries(VERBS).map(([verb, label]) => (
          <button
            class={verb === "check" ? "vk-primary" : undefined}
            disabled={verb === "compare" && !state.baseline}
            onClick={() => start(verb)}
          >
            {label}
          </button>
        ))}
        <select aria-label="Cases" {...cases}>
          <option value="all">on all sizes</option>
          <option value="this">on this case</option>
        </select>
      </div>
      {error && <p class="vk-note vk-bad">{error}</p>}
      {stopped && <p class="vk-note vk-warned">{stopped}.</p>}
      {table ? (
        <Survey {...table} old={!isCurrent(origin)} />
      ) : (
        !error && (
          <p class="vk-note">
            Runs the shader on every device of this machine, or of the fleet that was given to edit(). Compare
            needs a pinned revision.
          </p>
        )
      )}
    </div>
  );
}

function Survey({ headline, header, rows, footer, old }) {
  return (
    <div class="vk-result vk-survey" data-old={old}>
      <b>{headline}</b>
      <table>
        <thead>
          <tr>
            {header.map((name) => (
              <th>{name}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map(({ cells, kind }) => (
            <tr>
              {cells.map((cell, i) => (
                <td data-column={header[i]} data-kind={header[i] === "verdict" ? kind : undefined}>
                  {cell}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      <small class="vk-quiet">{footer}</small>
    </div>
  );
}
