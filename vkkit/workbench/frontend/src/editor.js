// CodeMirror, with one state for each file, kept in step with Python's copy of the texts.
import { acceptCompletion, closeBrackets, closeBracketsKeymap } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab, isolateHistory } from "@codemirror/commands";
import { bracketMatching, indentOnInput, indentUnit } from "@codemirror/language";
import { lintGutter, setDiagnostics } from "@codemirror/lint";
import { highlightSelectionMatches, search, searchKeymap } from "@codemirror/search";
import { Annotation, EditorState } from "@codemirror/state";
import { EditorView, drawSelection, highlightActiveLine, keymap, lineNumbers } from "@codemirror/view";
import { annotate, annotations, dim } from "./annotations.js";
import { declarations, glsl } from "./glsl.js";

const BUSY_MS = 60; // while Python has yet to answer an edit, further keys are gathered for this long
const fromPython = Annotation.define();

export class Editor {
  #link;
  #notify;
  #files = new Map(); // name: { state, base, reloads, scroll }. `base` is the text last taken or sent.
  #unsent = new Set();
  #unanswered = 0;
  #timer;
  #height = 0; // of the text's window, when it last changed
  #resizing = new ResizeObserver(() => this.#keepCursorInSight());
  file = null;

  /** `notify` is called when the file in sight, the cursor's line or `ahead` changes, and with any error. */
  constructor(link, notify) {
    this.#link = link;
    this.#notify = notify;
    this.view = new EditorView();
    this.#resizing.observe(this.view.scrollDOM);
    this.follow();
  }

  /** Whether it holds edits that Python has not yet confirmed. */
  get ahead() {
    return this.#unsent.size + this.#unanswered > 0;
  }

  get line() {
    const { doc, selection } = this.view.state;
    return doc.lineAt(selection.main.head).number;
  }

  /** Take over Python's texts. While edits are on their way, it is Python that must catch up. */
  follow() {
    const { files = [] } = this.#link.state;
    for (const { name, reloads } of files) {
      const text = this.#link.state[`text:${name}`];
      if (!this.#files.has(name)) this.#files.set(name, { state: this.#stateFor(text), base: text, reloads });
      if (this.ahead) continue;
      Object.assign(this.#files.get(name), { base: text, reloads });
      const present = this.#state(name).doc.toString();
      if (present !== text) {
        const annotations = [fromPython.of(true), isolateHistory.of("full")];
        this.#apply(name, { changes: smallestChange(present, text), annotations });
      }
    }
    if (files.length && !files.some(({ name }) => name === this.file)) this.open(files[0].name);
  }

  open(name) {
    if (name === this.file) return;
    if (this.file)
      Object.assign(this.#files.get(this.file), {
        state: this.view.state,
        scroll: this.view.scrollSnapshot(),
      });
    const { state, scroll } = this.#files.get(name);
    this.file = name;
    this.view.setState(state);
    if (scroll) this.view.dispatch({ effects: scroll });
    this.#notify();
  }

  goTo(name, number, focus = true) {
    if (!this.#files.has(name)) return;
    this.open(name);
    const { from, text } = lineOf(this.view.state, number);
    const anchor = from + text.search(/\S|$/);
    this.view.dispatch({ selection: { anchor } });
    const { top, height } = this.view.lineBlockAt(anchor);
    // Not scrollIntoView, which would move the notebook too.
    this.view.scrollDOM.scrollTop = top + height - this.view.scrollDOM.clientHeight / 2;
    if (focus) this.view.focus();
  }

  /** To the file that an #include names, or to the declaration of the name at `position`. */
  #followName(position) {
    const { state } = this.view;
    const names = this.#link.state.files.map((file) => file.name);
    const included = state.doc.lineAt(position).text.match(/#\s*include\s*[<"][./]*(.*?)[>"]/)?.[1];
    const file = included && names.find((name) => name.replaceAll("\\", "/").endsWith(`/${included}`));
    if (file) return this.goTo(file, 1);
    const word = state.wordAt(position);
    const name = word && state.sliceDoc(word.from, word.to);
    if (!/^[A-Za-z_]\w*$/.test(name ?? "")) return;
    // The nearest above is most often the one in scope.
    const above = declarations(state.doc.toString(), name).findLast((at) => at <= word.from);
    if (above !== undefined) return this.goTo(this.file, state.doc.lineAt(above).number);
    for (const other of names) {
      const { doc } = this.#state(other);
      const [first] = declarations(doc.toString(), name);
      if (first !== undefined) return this.goTo(other, doc.lineAt(first).number);
    }
  }

  setMarks(marks) {
    const places = marks.flatMap((mark) => [mark, mark.other ?? []].flat());
    for (const name of this.#files.keys()) {
      const state = this.#state(name);
      this.#apply(
        name,
        setDiagnostics(
          state,
          inFile(places, name).map((mark) => diagnostic(state, mark)),
        ),
      );
    }
  }

  setAnnotations(values, counts) {
    for (const name of this.#files.keys()) {
      this.#apply(name, annotate(this.#state(name), inFile(values, name), inFile(counts, name)));
    }
  }

  setUnreached(lines) {
    for (const name of this.#files.keys()) this.#apply(name, dim(this.#state(name), inFile(lines, name)));
  }

  /** Send what has been typed. With `run`, it runs even if nothing has changed or Live is off. */
  async send(run = false) {
    clearTimeout(this.#timer);
    if (!run && !this.#unsent.size) return;
    const edits = [...this.#unsent].map((name) => ({
      name,
      text: this.#state(name).doc.toString(),
      base: this.#files.get(name).base,
      reloads: this.#files.get(name).reloads,
    }));
    for (const { name, text } of edits) this.#files.get(name).base = text;
    this.#unsent.clear();
    this.#unanswered++;
    try {
      await this.#link.edit(edits, run);
    } catch (error) {
      for (const { name } of edits) {
        this.#unsent.add(name); // so that Python's older text does not replace them
        this.#files.get(name).base = this.#link.state[`text:${name}`];
      }
      this.#notify(error);
    }
    this.#unanswered--;
    this.follow();
    this.#notify();
  }

  destroy() {
    this.send();
    this.#resizing.disconnect();
    this.view.destroy();
  }

  /** The list of problems takes its room from the editor, and must not hide the line being typed. */
  #keepCursorInSight() {
    const { scrollDOM, documentTop, state, hasFocus } = this.view;
    const lost = this.#height - scrollDOM.clientHeight;
    this.#height = scrollDOM.clientHeight;
    const { bottom, height } = this.view.lineBlockAt(state.selection.main.head);
    const edge = scrollDOM.getBoundingClientRect().top + scrollDOM.clientHeight;
    const hidden = documentTop + bottom + height / 2 - edge;
    // From further down, it is the user who has scrolled away.
    if (hasFocus && hidden > 0 && hidden < lost + 2 * height) scrollDOM.scrollTop += hidden;
  }

  #state(name) {
    return name === this.file ? this.view.state : this.#files.get(name).state;
  }

  #apply(name, spec) {
    if (name === this.file) this.view.dispatch(spec);
    else this.#files.get(name).state = this.#state(name).update(spec).state;
  }

  #updated(update) {
    if (update.transactions.some((change) => change.docChanged && !change.annotation(fromPython))) {
      this.#unsent.add(this.file);
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => this.send(), this.#unanswered ? BUSY_MS : 0);
    }
    if (update.docChanged || update.selectionSet) this.#notify();
  }

  #stateFor(doc) {
    const others = () =>
      [...this.#files].filter(([name]) => name !== this.file).map(([, f]) => f.state.doc.toString());
    const run = () => Boolean(this.send(true));
    const extensions = [
      lintGutter(),
      lineNumbers(),
      annotations,
      history(),
      drawSelection(),
      highlightActiveLine(),
      highlightSelectionMatches(),
      search({ top: true }),
      bracketMatching(),
      closeBrackets(),
      indentOnInput(),
      indentUnit.of(/^\t/m.test(doc) ? "\t" : "    "),
      glsl(others),
      keymap.of([
        { key: "Mod-Enter", run },
        { key: "Ctrl-Enter", run },
        { key: "Shift-Enter", run },
        { key: "F12", run: (view) => !this.#followName(view.state.selection.main.head) },
        { key: "Tab", run: acceptCompletion },
        indentWithTab,
        ...closeBracketsKeymap,
        ...defaultKeymap,
        ...searchKeymap,
        ...historyKeymap,
      ]),
      EditorView.clickAddsSelectionRange.of((event) => event.altKey),
      EditorView.domEventHandlers({
        mousedown: (event, view) =>
          (event.ctrlKey || event.metaKey) && !this.#followName(view.posAtCoords(event, false)),
      }),
      EditorView.scrollMargins.of(() => ({ bottom: 18 })),
      EditorState.changeFilter.of(() => !this.#link.state.ended),
      EditorState.allowMultipleSelections.of(true),
      EditorView.contentAttributes.of({ "aria-label": "Shader source" }),
      EditorView.updateListener.of((update) => this.#updated(update)),
    ];
    return EditorState.create({ doc, extensions });
  }
}

const inFile = (list, name) => list.filter(({ file, line }) => file === name && line);
const lineOf = (state, number) => state.doc.line(Math.max(1, Math.min(number, state.doc.lines)));

/** The compiler gives no column, but often quotes the word that it stumbled over. */
function diagnostic(state, { line, kind, message }) {
  const { from, to, text } = lineOf(state, line);
  const word = message.match(/^'(\w+)'/)?.[1];
  const at = word ? text.search(new RegExp(`\\b${word}\\b`)) : -1;
  const span =
    at < 0 ? { from: from + text.search(/\S|$/), to } : { from: from + at, to: from + at + word.length };
  return { ...span, message, severity: kind === "warning" ? "warning" : "error" };
}

/** So that the cursor and the scroll position stay where they are. */
function smallestChange(before, after) {
  const shorter = Math.min(before.length, after.length);
  let head = 0;
  let tail = 0;
  while (head < shorter && before[head] === after[head]) head++;
  while (tail < shorter - head && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  return { from: head, to: before.length - tail, insert: after.slice(head, after.length - tail) };
}
