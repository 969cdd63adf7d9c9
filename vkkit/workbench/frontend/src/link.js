// The line to Python: a state that it patches, and requests that it answers in order with those patches.
import { useEffect, useState } from "preact/hooks";
import { loadUnsent, storeUnsent } from "./unsent.js";

export class Link {
  #model;
  #listeners = new Set();
  #unanswered = new Map();
  #page = Math.random().toString(36).slice(2); // every open page hears every answer
  #count = 0;
  #inner;
  #unconfirmed = new Map(); // the newest edit of each file, until Python has taken it

  constructor(model) {
    this.#model = model;
    this.state = model.get("_state") ?? {};
    model.on("msg:custom", (message) => this.#receive(message));
    this.#watchKernel();
    this.#greet().catch(() => {}); // a saved widget has nobody to greet
  }

  /** Get the whole state, and hand over what an earlier page could not deliver. */
  async #greet() {
    await this.ask("hello");
    for (const [page, edits] of loadUnsent(this.state)) {
      if (page === this.#page) continue;
      await this.ask("recover", { edits });
      storeUnsent(this.state, page, []);
    }
  }

  /** Set `state.ended` once nobody is left to answer. Widgets hear of a restart, but not of a crash. */
  #watchKernel() {
    const end = () => this.#receive({ patch: { ended: true, activity: null, looking: null } });
    this.#model.on("comm_live_update", end);
    const kernel = this.#model.widget_manager?.kernel;
    kernel?.statusChanged?.connect((_, status) => ["autorestarting", "dead"].includes(status) && end());
    kernel?.disposed?.connect(end);
  }

  /** Send typed text. The browser keeps it until Python has. */
  async edit(edits, run) {
    for (const edit of edits) this.#unconfirmed.set(edit.name, edit);
    this.#storeUnconfirmed();
    await this.ask("edit", { edits, run });
    for (const edit of edits)
      if (this.#unconfirmed.get(edit.name) === edit) this.#unconfirmed.delete(edit.name);
    this.#storeUnconfirmed();
  }

  #storeUnconfirmed() {
    storeUnsent(this.state, this.#page, [...this.#unconfirmed.values()]);
  }

  ask(method, args = {}) {
    const request = `${this.#page}-${this.#count++}`;
    return new Promise((resolve, reject) => {
      this.#unanswered.set(request, { resolve, reject });
      this.#model.send({ request, method, arguments: args });
    });
  }

  /** The line to a kernel that a recording's profile has opened. Its messages travel inside this line's. */
  inner(key) {
    if (this.#inner?.key !== key) {
      const inner = (this.#inner = { key });
      inner.link = new Link({
        get: () => ({}),
        on: (event, listener) => event === "msg:custom" && (inner.receive = listener),
        send: (message) => this.#model.send({ inner: key, message }),
      });
    }
    return this.#inner.link;
  }

  listen(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  #receive({ patch, request, value, error, inner, message }) {
    if (inner) return inner === this.#inner?.key && this.#inner.receive(message);
    if (patch?.ended) this.#inner?.receive({ patch });
    if (patch) {
      this.state = { ...this.state, ...patch };
      for (const listener of this.#listeners) listener(this.state);
      return;
    }
    const asker = this.#unanswered.get(request);
    this.#unanswered.delete(request);
    if (error === null) asker?.resolve(value);
    else asker?.reject(new Error(error));
  }
}

export function useLinkState(link) {
  const [state, setState] = useState(link.state);
  useEffect(() => {
    setState(link.state);
    return link.listen(setState);
  }, [link]);
  return state;
}

/** The answer to a question, asked again whenever it or `version` changes. The last answer stays meanwhile. */
export function useAnswer(link, method, args, version) {
  const [answer, setAnswer] = useState(null);
  useEffect(() => {
    let wanted = true;
    link.ask(method, args).then(
      (value) => wanted && setAnswer(value),
      (error) => wanted && setAnswer({ note: error.message }),
    );
    return () => (wanted = false);
  }, [method, JSON.stringify([args, version])]);
  return answer;
}
