// A recording's kernels by their share of the device's time. A click opens one in the profile's place.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { App, keepKeys, staticHidden } from "./app.jsx";
import { useAnswer, useLinkState } from "./link.js";

const STEP = 100; // rows that are asked for at a time

export function Recording({ link }) {
  const { opened, marker } = useLinkState(link);
  const [left, setLeft] = useState(null); // the `opened.visit` from which the user went back
  const inner = useMemo(() => opened && link.inner(opened.key), [opened?.key]);
  const editing = Boolean(opened) && left !== opened.visit;
  // The editor stays while the profile is in sight, with its undo history and its tab.
  return (
    <>
      {staticHidden(marker)}
      <div hidden={editing}>
        <Profile link={link} visible={!editing} />
      </div>
      <div hidden={!editing}>
        {inner && <Opened key={opened.key} link={inner} back={() => setLeft(opened.visit)} />}
      </div>
    </>
  );
}

function Opened({ link, back }) {
  const { files } = useLinkState(link);
  return files ? <App {...{ link, back }} /> : <p class="vk vk-opening">Opening…</p>;
}

function Profile({ link, visible }) {
  const { profile, opened, ended } = useLinkState(link);
  const [search, setSearch] = useState("");
  const [count, setCount] = useState(STEP);
  const [opening, setOpening] = useState(null);
  const [error, setError] = useState(null);
  const shown = useAnswer(link, "rows", { search, count }, visible);
  const list = useRef();
  const scrolled = useRef(0); // a hidden element forgets how far
  useLayoutEffect(() => {
    if (!visible) return;
    list.current.scrollTop = scrolled.current;
    list.current.querySelector("[aria-current=true]")?.focus({ preventScroll: true });
  }, [visible]);

  async function open(index) {
    setError(null);
    setOpening(index);
    await link.ask("open", { index }).catch((failure) => setError(failure.message));
    setOpening(null);
  }

  const rest = shown?.rows ? shown.total - shown.rows.length : 0;
  return (
    <div
      class="vk vk-profile tex2jax_ignore mathjax_ignore"
      data-lm-suppress-shortcuts
      onFocusIn={keepKeys}
      onKeyDown={(event) => event.stopPropagation()}
    >
      <div class="vk-toolbar">
        <b>{profile.title}</b>
        <span class="vk-fill vk-quiet">{profile.device}</span>
        <input
          type="text"
          aria-label="Find a kernel"
          placeholder="Find a kernel"
          value={search}
          onInput={({ target }) => (setSearch(target.value), setCount(STEP))}
        />
      </div>
      {ended && (
        <div class="vk-banner" role="alert">
          <span>The notebook's kernel has ended. Run the cell again, and your edits will be back.</span>
        </div>
      )}
      {error && (
        <div class="vk-banner" role="alert">
          <span>{error}</span>
          <button onClick={() => setError(null)}>OK</button>
        </div>
      )}
      {profile.lines.length > 0 && <p class="vk-note vk-summary">{profile.lines.join("\n")}</p>}
      <div
        class="vk-kernels"
        ref={list}
        onScroll={({ target }) => visible && (scrolled.current = target.scrollTop)}
      >
        <div class="vk-kernel vk-heading">
          {["share of device time", "kernel", "workgroups", "bound", "count", "each"].map((title) => (
            <span>{title}</span>
          ))}
        </div>
        {shown?.rows?.map((row) => (
          <button
            key={row.first}
            class="vk-kernel"
            aria-current={row.kept !== null && row.kept === opened?.index}
            disabled={row.kept === null || ended}
            onClick={() => opening === null && open(row.kept)}
          >
            <span class="vk-share">
              {(100 * row.share).toFixed(1)}%
              <i style={{ width: `${(70 * row.share) / (shown.largest || 1)}%` }} />
            </span>
            <span>
              <code>{row.kernel}</code>
              {row.edited && <small>edited</small>}
              {opening !== null && opening === row.kept && <small>opening…</small>}
            </span>
            {[row.groups, row.bytes, row.count, row.each].map((cell) => (
              <span>{cell}</span>
            ))}
            {row.why && <span class="vk-why">Its tensors are not kept: {row.why}.</span>}
          </button>
        ))}
        {shown?.note && <p class="vk-note vk-bad">{shown.note}</p>}
        {shown?.total === 0 && search && <p class="vk-note">No kernel has that in its name.</p>}
      </div>
      <div class="vk-row">
        <span class="vk-fill vk-quiet">
          {shown?.rows && `${shown.total.toLocaleString("en")} row${shown.total === 1 ? "" : "s"}. `}Click one
          to open that kernel on its recorded tensors.
        </span>
        {rest > 0 && <button onClick={() => setCount(count + STEP)}>Show more</button>}
      </div>
    </div>
  );
}
