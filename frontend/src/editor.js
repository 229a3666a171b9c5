import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { HighlightStyle, StreamLanguage, bracketMatching, indentUnit, syntaxHighlighting } from "@codemirror/language";
import { groovy } from "@codemirror/legacy-modes/mode/groovy";
import { javascript } from "@codemirror/legacy-modes/mode/javascript";
import { powerShell } from "@codemirror/legacy-modes/mode/powershell";
import { python } from "@codemirror/legacy-modes/mode/python";
import { shell } from "@codemirror/legacy-modes/mode/shell";
import { Compartment, EditorState } from "@codemirror/state";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";

// PHP has no mode of this kind, and Groovy's reads its strings, comments and most keywords.
const MODES = { shell, python, python2: python, node: javascript, powershell: powerShell, groovy, php: groovy };

const colours = HighlightStyle.define([
  { tag: [tags.keyword, tags.standard(tags.variableName)], color: "var(--accent)" },
  { tag: tags.string, color: "var(--good)" },
  { tag: [tags.number, tags.atom, tags.definition(tags.variableName)], color: "var(--warn)" },
  { tag: [tags.comment, tags.meta], color: "var(--muted)" },
]);

/** The textarea stays in the form, hidden, and follows the editor. */
export function attachEditor(textarea) {
  const language = textarea.form.elements["script.language"];
  const mode = new Compartment();
  const chosenMode = () => StreamLanguage.define(MODES[language.value]);
  const view = new EditorView({
    doc: textarea.value,
    extensions: [
      EditorView.cspNonce.of(document.body.dataset.nonce),
      EditorView.contentAttributes.of({ "aria-label": textarea.labels[0].textContent }),
      EditorState.readOnly.of(textarea.readOnly),
      EditorView.lineWrapping,
      lineNumbers(),
      history(),
      bracketMatching(),
      indentUnit.of("    "),
      keymap.of([...defaultKeymap, ...historyKeymap, indentWithTab]),
      syntaxHighlighting(colours),
      mode.of(chosenMode()),
      EditorView.updateListener.of(({ docChanged, state }) => {
        if (!docChanged) return;
        textarea.value = state.doc.toString();
        textarea.dispatchEvent(new Event("input", { bubbles: true }));
      }),
    ],
  });
  language.addEventListener("change", () => view.dispatch({ effects: mode.reconfigure(chosenMode()) }));
  textarea.hidden = true;
  textarea.after(view.dom);
}
