import { useEffect, useMemo, useRef } from "preact/hooks";

const GROUPS = {
  constant: "Constants",
  define: "Defines",
  grid: "Grid",
  size: "Case",
  case: "Case",
  seed: "Case",
  values: "Case",
  tensor: "Case",
};
const SLIDING_MS = 60;

export function Controls({ bench }) {
  const controls = bench.state.controls ?? [];
  const title = (control) => control && (GROUPS[control.key.split(":")[0]] ?? "Runs on");
  return (
    <div class="vk-controls">
      {controls.map((control, i) => [
        title(control) !== title(controls[i - 1]) && <h6 key={title(control)}>{title(control)}</h6>,
        <Control key={control.key} bench={bench} {...{ control }} />,
      ])}
    </div>
  );
}

function Control({ bench: { command, link, held, hold }, control }) {
  const { key, label: name, kind, choices, moved, disabled } = control;
  // What the hand is doing outranks Python's value, which lags behind it.
  const value = held[key] ?? control.value;
  const setHeld = (next) => hold(key, next);
  const timer = useRef();
  const listed = useRef(false);
  const effective = value ?? control.computed;

  // A model has hundreds of tensors.
  const options = useMemo(
    () =>
      kind === "choice" &&
      [...new Set([...choices, value])].map((choice) => <option value={choice}>{choice}</option>),
    [choices, value],
  );

  function set(next, delay = 0) {
    setHeld(next);
    clearTimeout(timer.current);
    const mine = setTimeout(async () => {
      await command("set", { values: { [key]: next === "" ? null : next } });
      if (timer.current === mine) setHeld(null);
    }, delay);
    timer.current = mine;
  }
  useEffect(
    () => () => {
      clearTimeout(timer.current);
      setHeld(null);
    },
    [],
  );

  function listDevices() {
    if (key === "device" && !listed.current) link.ask("devices").catch(() => (listed.current = false));
    listed.current = true;
  }

  return (
    <div
      class="vk-control"
      title={disabled || undefined}
      data-disabled={Boolean(disabled)}
      data-moved={moved}
      onPointerEnter={listDevices}
      onFocusIn={listDevices}
    >
      <span title={control.value === null ? `${name} follows the case until you set it` : name}>{name}</span>
      {kind === "switch" ? (
        <input
          type="checkbox"
          aria-label={name}
          checked={Boolean(effective)}
          onChange={(e) => set(e.target.checked)}
        />
      ) : kind === "choice" ? (
        <select
          aria-label={name}
          title={disabled || value}
          disabled={Boolean(disabled)}
          value={value}
          onChange={(e) => set(e.target.value)}
        >
          {options}
        </select>
      ) : (
        <>
          {choices.length > 1 && (
            <input
              type="range"
              aria-label={`${name} slider`}
              max={choices.length - 1}
              value={Math.max(
                0,
                choices.findLastIndex((stop) => stop <= effective),
              )}
              onInput={(e) => set(choices[e.target.valueAsNumber], SLIDING_MS)}
            />
          )}
          <input
            type="text"
            aria-label={name}
            placeholder={String(control.computed ?? "")}
            spellcheck={false}
            disabled={Boolean(disabled)}
            value={value ?? ""}
            onInput={({ target }) =>
              setHeld(target.value === String(control.value ?? "") ? null : target.value)
            }
            onChange={(e) => set(e.target.value.trim())}
          />
        </>
      )}
      <button class="vk-reset" title={`Put ${name} back`} disabled={!moved} onClick={() => set(null)}>
        ↺
      </button>
    </div>
  );
}
