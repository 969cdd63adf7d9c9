import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Banners } from "./banners.jsx";
import { Controls } from "./controls.jsx";
import { Editor } from "./editor.js";
import { useLinkState } from "./link.js";
import { Tabs } from "./tabs.jsx";
import { Toolbar } from "./toolbar.jsx";
import { Problems, Verdict } from "./verdict.jsx";

export function App({ link }) {
  const state = useLinkState(link);
  const [, redraw] = useState();
  const [error, setError] = useState(null);
  const [commands, setCommands] = useState(0); // on their way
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

  /** A command acts on the text in sight, so that goes first. */
  async function command(method, args) {
    setError(null);
    setCommands((count) => count + 1);
    editor.send();
    try {
      return await link.ask(method, args);
    } catch (failure) {
      setError(failure.message);
    } finally {
      setCommands((count) => count - 1);
    }
  }

  const isCurrent = (part) => !editor.ahead && part?.serial === link.state.serial;
  const bench = { link, state, editor, command, isCurrent, root, waiting: editor.ahead || commands > 0 };
  const latest = state.problem ?? state.result;
  const marks = latest?.marks ?? [];
  const marksApply = isCurrent(latest);
  useEffect(() => {
    if (marksApply && !editor.ahead) editor.setMarks(marks);
  }, [marksApply, latest?.serial, JSON.stringify(marks)]);

  function onKeyDown(event) {
    if (event.key === "s" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      command("save");
    }
    event.stopPropagation();
  }

  return (
    <div
      class="vk tex2jax_ignore mathjax_ignore"
      ref={root}
      tabIndex={-1}
      data-lm-suppress-shortcuts
      data-jp-suppress-context-menu
      onKeyDown={onKeyDown}
    >
      <style>{`.${state.marker}, .jp-OutputArea-child:has(> * > .${state.marker}) { display: none }`}</style>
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
      <Tabs bench={bench} />
    </div>
  );
}
