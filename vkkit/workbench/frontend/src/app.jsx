import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Banners } from "./banners.jsx";
import { Controls } from "./controls.jsx";
import { useCurrent } from "./current.js";
import { Editor } from "./editor.js";
import { useLinkState } from "./link.js";
import { Origin } from "./origin.jsx";
import { useSaving } from "./saving.jsx";
import { Tabs } from "./tabs.jsx";
import { Toolbar } from "./toolbar.jsx";
import { Problems, Verdict, useOvertaken } from "./verdict.jsx";

/** The simulator's notes stay in the editor while they are of its text, or until they are cleared. */
function useAnnotations(editor, state, isCurrent) {
  const [cleared, setCleared] = useState(0);
  const [trace, lines] = [state["study:trace"], state["study:lines"]].map((study) =>
    isCurrent(study) && study.ticket > cleared && !study.error && !study.stopped ? study : null,
  );
  useEffect(
    () => editor.setAnnotations(trace?.beside ?? [], lines?.lines ?? []),
    [trace?.ticket, lines?.ticket],
  );
  useEffect(() => void (trace?.store?.[0] && editor.goTo(...trace.store, false)), [trace?.ticket]);
  return {
    annotated: Boolean(trace || lines),
    clearAnnotations: () => setCleared(Math.max(trace?.ticket ?? 0, lines?.ticket ?? 0)),
  };
}

/** As a popover it lies above the whole page, out of reach of the notebook's clipping, and keeps its state. */
function useExpansion(root) {
  const [expanded, setExpanded] = useState(false);
  useLayoutEffect(() => {
    root.current.popover = expanded ? "manual" : null;
    if (expanded) root.current.showPopover();
  }, [expanded]);
  return { expanded, setExpanded };
}

/** Notebook 7 sees keys first, and its shortcuts match any focused element that lacks this attribute itself. */
export const keepKeys = ({ target }) => target.setAttribute("data-lm-suppress-shortcuts", "true");

/** A saved notebook has a static result after the widget, for viewers that run none. */
export const staticHidden = (marker) =>
  marker && <style>{`.${marker}, .jp-OutputArea-child:has(> * > .${marker}) { display: none }`}</style>;

/** `back` leads to the profile that the shader was opened from, if there is one. */
export function App({ link, back }) {
  const state = useLinkState(link);
  const [, redraw] = useState();
  const [error, setError] = useState(null);
  const [place, setPlace] = useState({
    tab: state.origin?.match === "skeleton" && !state.changed ? "spirv" : "output",
  });
  const [forms, setForms] = useState({});
  const root = useRef();
  const host = useRef();
  const editor = useMemo(
    () => new Editor(link, (failure) => (failure ? setError(failure.message) : redraw({}))),
    [],
  );

  useLayoutEffect(() => {
    host.current.append(editor.view.dom);
    const unlisten = link.listen(() => editor.follow());
    return () => {
      unlisten();
      editor.destroy();
    };
  }, []);

  const { awaited, ...current } = useCurrent(link, editor);
  const { isCurrent } = current;

  /** A command acts on the text in sight, so that goes first. */
  async function command(method, args) {
    setError(null);
    editor.send();
    try {
      return await awaited(method, args);
    } catch (failure) {
      setError(failure.message);
    }
  }

  const open = (tab, start) => setPlace({ tab, start });
  const overtaken = useOvertaken(state);
  const notes = useAnnotations(editor, state, isCurrent);
  const saving = useSaving(link, command);
  const expansion = useExpansion(root);
  const basics = { link, state, editor, command, overtaken, place, open, forms, setForms };
  const bench = { ...basics, ...current, ...notes, ...saving, ...expansion };
  const latest = state.problem ?? state.result;
  const marks = overtaken ? [] : (latest?.marks ?? []);
  const marksApply = isCurrent(latest);
  useEffect(() => {
    if ((marksApply && !editor.ahead) || overtaken) editor.setMarks(marks);
  }, [marksApply, latest?.serial, JSON.stringify(marks)]);
  const unreached = (marksApply && !editor.ahead && latest?.unreached) || [];
  useEffect(() => editor.setUnreached(unreached), [latest?.serial, JSON.stringify(unreached)]);

  function onKeyDown(event) {
    if (event.key === "s" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      saving.save();
    }
    event.stopPropagation();
  }

  return (
    <div
      class="vk tex2jax_ignore mathjax_ignore"
      ref={root}
      tabIndex={-1}
      data-lm-suppress-shortcuts
      onFocusIn={keepKeys}
      data-jp-suppress-context-menu
      onKeyDown={onKeyDown}
    >
      {staticHidden(state.marker)}
      <div class="vk-body">
        <div class="vk-writing">
          {state.origin && <Origin bench={bench} back={back} />}
          <Toolbar bench={bench} />
          <Banners bench={bench} error={error} onDismiss={() => setError(null)} />
          <div class="vk-top">
            <div class="vk-source" data-old={!marksApply}>
              <div class="vk-editor" ref={host} />
              <Problems bench={bench} marks={marks} />
            </div>
            <Controls bench={bench} />
          </div>
          <Verdict bench={bench} />
        </div>
        <div class="vk-reading">
          <Tabs bench={bench} />
        </div>
      </div>
    </div>
  );
}
