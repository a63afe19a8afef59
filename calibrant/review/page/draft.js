// Writes a study's texts into the page, only ever as text.

const WORDINGS = 2; // shown for one dispute

export const $ = (id) => document.getElementById(id);

export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

export function showTexts(view) {
  const total = view.samples.length;
  const disputed = view.sentences.filter((sentence) => sentence.share > 0);
  const count = ({ share }) => `${Math.round(share * total)} of ${total}`;
  $("study").textContent = view.study;
  $("said").textContent = view.said ? `Your verdict: ${view.said.verdict}` : "";
  $("said").className = view.said?.verdict ?? "";
  $("notes").textContent = Object.entries(view.notes).map((note) => note.join(": ")).join(" · ");
  $("inputs").replaceChildren(
    ...Object.entries(view.inputs).flatMap(([name, text]) => [element("dt", name), element("dd", text)]),
  );
  $("draft").replaceChildren(...view.sentences.flatMap((one) => marked(one, disputed.indexOf(one) + 1)));
  $("agreement").textContent = agreement(disputed.length, total);
  $("disputes").replaceChildren(...disputed.map((one) => objection(`Disputed by ${count(one)}`, one)));
  $("omitted").replaceChildren(...view.omitted.map((one) => objection(`${one.text}, in ${count(one)}`, one)));
  const missing = view.omitted.map((one) => `${one.text} (${count(one)})`).join(", ");
  $("missing").replaceChildren(element("b", "Only in other samples: "), missing);
  $("missing").hidden = $("extra").hidden = !missing;
  $("samples").replaceChildren(...view.samples.map((text) => element("li", text)));
  $("others").hidden = !total;
}

function marked({ text, share }, number) {
  if (!number) return [text];
  const words = text.trimEnd();
  const mark = element("mark", words);
  mark.dataset.number = number;
  mark.classList.toggle("most", share >= 0.5);
  return [mark, text.slice(words.length)];
}

function agreement(disputed, total) {
  if (!total) return "No other samples were kept, so no sentence is marked.";
  const drawn = `The model wrote ${total} other ${total > 1 ? "samples" : "sample"}.`;
  if (disputed) return `${drawn} The marked sentences are disputed:`;
  return `${drawn} None disputes a sentence, which doesn't make the draft right.`;
}

function objection(title, { instead }) {
  const line = ([words, count]) =>
    words
      ? element("p", element("q", element("bdi", words)), count > 1 ? ` (${count})` : "")
      : element("p", count > 1 ? `${count} leave it out` : "1 leaves it out");
  const rest = instead.slice(WORDINGS).reduce((sum, [, count]) => sum + count, 0);
  const more = rest ? [element("p", `and ${rest} more`)] : [];
  return element("li", element("b", title), ...instead.slice(0, WORDINGS).map(line), ...more);
}
