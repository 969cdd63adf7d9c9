// The recorded program, run as it is and with the text in the editor. Nothing runs but by the button here.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { stem } from "./download.js";

const FIGURES = {
  ending: "exit status",
  seconds: "whole run",
  device: "on the device",
  kernel: "this kernel",
};

export function Program({ bench }) {
  const { state, command, isCurrent } = bench;
  const { shown, own, cut } = state.program;
  const [changing, setChanging] = useState(false);
  const study = state["study:program"];
  const current = isCurrent(study, { shown });
  return (
    <div class="vk-study vk-program">
      {changing ? (
        <Change {...{ bench, shown }} close={() => setChanging(false)} />
      ) : (
        <>
          <dl aria-label="What will run">
            <dt>command</dt>
            <dd>{shown.command}</dd>
            <dt>variables</dt>
            <dd>{shown.env.join("\n") || "none added"}</dd>
            <dt>folder</dt>
            <dd>{shown.folder}</dd>
          </dl>
          <div class="vk-row">
            <button class="vk-primary" onClick={() => command("study", { study: "program", shown })}>
              Run this command
            </button>
            <button onClick={() => setChanging(true)}>Change it…</button>
            <span class={cut ? "vk-warned" : "vk-quiet"}>
              {cut
                ? "This file is a part of a recording, so it has only the program's name."
                : "It runs twice: as it is, and with the text in the editor."}
              {!own && " The command comes from the file, so read it first."}
            </span>
          </div>
        </>
      )}
      {current && study.error && <p class="vk-note vk-bad">{study.error}</p>}
      {current && study.stopped && <p class="vk-note vk-warned">{study.stopped}.</p>}
      {study?.sides && !current && (
        <p class="vk-note">Below is an earlier run, which may be of another text or command.</p>
      )}
      {study?.sides && <Outcome key={study.ticket} {...{ bench, study, current }} />}
    </div>
  );
}

function Change({ bench, shown, close }) {
  const [line, setLine] = useState([...shown.env, shown.command].join(" "));
  const [folder, setFolder] = useState(shown.folder);
  const apply = async () => (await bench.command("command", { line, folder })) === undefined || close();
  const field = (label, value, set) => (
    <input
      type="text"
      aria-label={label}
      spellcheck={false}
      value={value}
      onInput={({ target }) => set(target.value)}
      onKeyDown={({ key }) => (key === "Escape" ? close() : key === "Enter" && apply())}
    />
  );
  return (
    <>
      <dl>
        <dt>command</dt>
        <dd>{field("Command", line, setLine)}</dd>
        <dt>folder</dt>
        <dd>{field("Folder", folder, setFolder)}</dd>
      </dl>
      <div class="vk-row">
        <button class="vk-primary" onClick={apply}>
          Use it
        </button>
        <button onClick={close}>Cancel</button>
        <span class="vk-quiet">Variables go first, as NAME=VALUE. No shell runs it.</span>
      </div>
    </>
  );
}

function Outcome({ bench, study, current }) {
  const { sides, replaced, same_output, notes } = study;
  const { result } = bench.state;
  const counted = `${replaced.toLocaleString("en")} dispatch${replaced === 1 ? "" : "es"}`;
  return (
    <div class="vk-ran" data-old={!current}>
      <p class="vk-note">
        <b class={replaced ? "" : "vk-bad"}>{replaced ? counted : "No dispatch"} ran the new shader.</b>{" "}
        {sides[1].failed && (
          <b class="vk-bad">
            The program fails {sides[0].failed ? "without the edit too" : "with the edit"}.{" "}
          </b>
        )}
        {replaced > 0 && `Its standard output ${same_output ? "is the same" : "differs"}. `}
        One run each is no verdict on speed; patch.compare gives one.
      </p>
      {current && result?.verdict === "fail" && (
        <p class="vk-note vk-bad">This text fails its check, so these are the times of a wrong shader.</p>
      )}
      {notes.map((note) => (
        <p class="vk-note vk-warned">{note}</p>
      ))}
      <table aria-label="The two runs">
        <tr>
          <th />
          <th>original</th>
          <th>with the edit</th>
        </tr>
        {Object.entries(FIGURES).map(([key, label]) => (
          <tr>
            <th>{label}</th>
            {sides.map((side) => (
              <td class={key === "ending" && side.failed ? "vk-bad" : ""}>{side[key]}</td>
            ))}
          </tr>
        ))}
        {["stdout", "stderr"]
          .filter((stream) => sides.some((side) => side[stream]))
          .map((stream) => (
            <tr>
              <th>{stream}</th>
              {sides.map((side, i) => (
                <td>
                  <Printed text={side[stream]} other={sides[stream === "stdout" ? 1 - i : i][stream]} />
                </td>
              ))}
            </tr>
          ))}
      </table>
      {current && replaced > 0 && <SavePatch bench={bench} />}
    </div>
  );
}

/** It starts at the end, where a program gives its result. Lines that `other` lacks are marked. */
function Printed({ text, other }) {
  const box = useRef();
  useLayoutEffect(() => void (box.current.scrollTop = box.current.scrollHeight), []);
  const shared = new Set(other.split("\n"));
  const lines = text.trimEnd().split("\n");
  return (
    <pre ref={box}>
      {lines.map((line) => (
        <div data-differs={Boolean(line) && !shared.has(line)}>{line || " "}</div>
      ))}
    </pre>
  );
}

function SavePatch({ bench: { state, command } }) {
  const [path, setPath] = useState(`${stem(state.name) || "edit"}.vkpatch`);
  const [answer, setAnswer] = useState(null);
  const replace = Boolean(answer?.exists);
  // The second click of a double one must not answer the question that the first has raised.
  const save = async ({ detail }) => detail > 1 || setAnswer(await command("save_patch", { path, replace }));
  return (
    <div class="vk-row">
      <input
        type="text"
        aria-label="Path of the patch"
        title="From the notebook's folder"
        spellcheck={false}
        value={path}
        onInput={({ target }) => (setPath(target.value), setAnswer(null))}
      />
      <button disabled={!path.trim()} onClick={save}>
        {replace ? "Replace" : "Save the patch"}
      </button>
      {replace && <span class="vk-warned">That file is there already.</span>}
      {answer?.use && (
        <span>
          Saved. To use it: <code>{answer.use}</code>
        </span>
      )}
    </div>
  );
}
