// The one rule for whether a result is of the text and controls in sight. Whatever is not, is grey.
import { useState } from "preact/hooks";

// Any other command may change the draft, so nothing is current until Python has answered it.
const LEAVE_THE_DRAFT = [
  "show",
  "export",
  "page",
  "study",
  "stop",
  "dismiss",
  "save",
  "copy",
  "copy_path",
  "command",
  "save_patch",
  "prune",
  "delete",
];

const alike = (first, second) => JSON.stringify(first) === JSON.stringify(second);

/**
 * Every result names what it was made for: the serial of its draft and, for a study, the ticket of the press
 * that began it and its options. The page may also be ahead of Python, which can be busy: by typed text, by
 * a value that a control holds, or by a command that has no answer yet. Once the kernel has ended, nothing is
 * current, since the files may change unseen.
 */
export function useCurrent(link, editor) {
  const [held, setHeld] = useState({}); // by key, values of controls that Python has not confirmed
  const [unanswered, setUnanswered] = useState([]); // the method of each command on its way

  const holding = Object.values(held).some((value) => value !== null);
  const changing = unanswered.some((method) => !LEAVE_THE_DRAFT.includes(method));

  /** `options` are those that a study's form shows now. */
  function isCurrent(part, options = {}) {
    const { serial, tickets, ended } = link.state;
    if (!part || ended || editor.ahead || holding || changing || part.serial !== serial) return false;
    if (part.ticket && part.ticket !== tickets[part.study]) return false;
    return Object.entries(options).every(([name, value]) => alike(value, part.options[name]));
  }

  async function awaited(method, args) {
    setUnanswered((all) => [...all, method]);
    try {
      return await link.ask(method, args);
    } finally {
      setUnanswered((all) => all.filter((_, i) => i !== all.indexOf(method)));
    }
  }

  return {
    isCurrent,
    awaited,
    held,
    hold: (key, value) => setHeld((all) => ({ ...all, [key]: value })),
    holding,
    waiting: editor.ahead || unanswered.length > 0,
  };
}
